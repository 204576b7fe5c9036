// The policy being edited. Keys that the page has no control for, such as a category of another bundle, stay in it.

const createEmptyOverrides = () => ({
  thresholds: {},
  blocked: null,
  allowed: null,
  ignored_categories: null,
  auto_hide_thresholds: {},
  unsupported_language_action: null,
});

// Sets `object[key]`, or deletes it if `value` is undefined.
function setOrDelete(object, key, value) {
  if (value === undefined) delete object[key];
  else object[key] = value;
}

export class PolicyDraft {
  // The community being edited, or null for the top level.
  community = null;

  constructor(policy) {
    const { communities, ...topLevel } = structuredClone(policy);
    this.topLevel = topLevel;
    // A Map, because a community can have any name, including "__proto__".
    this.communities = new Map(Object.entries(communities));
  }

  get scope() {
    return this.community === null ? this.topLevel : this.communities.get(this.community);
  }

  toJSON() {
    return { ...this.topLevel, communities: Object.fromEntries(this.communities) };
  }

  // Returns the policy without terms, which a preview ignores and which may be incomplete while they are typed.
  omitTerms() {
    const omitScopeTerms = ({ blocked, allowed, ...otherFields }) => otherFields;
    const communities = [...this.communities].map(([name, overrides]) => [name, omitScopeTerms(overrides)]);
    return { ...omitScopeTerms(this.topLevel), communities: Object.fromEntries(communities) };
  }

  addCommunity(name) {
    if (!this.communities.has(name)) this.communities.set(name, createEmptyOverrides());
    this.community = name;
  }

  removeCommunity() {
    this.communities.delete(this.community);
    this.community = null;
  }

  // Returns the scope's value of `field`, or the top level's if the scope inherits it.
  getField(field) {
    return this.scope[field] ?? this.topLevel[field];
  }

  isOverridden(field) {
    return this.community !== null && this.scope[field] !== null;
  }

  getThreshold(language, category) {
    return this.scope.thresholds[language]?.[category];
  }

  // A `threshold` of undefined removes the override.
  setThreshold(language, category, threshold) {
    const byCategory = this.scope.thresholds[language] ?? {};
    setOrDelete(byCategory, category, threshold);
    setOrDelete(this.scope.thresholds, language, Object.keys(byCategory).length ? byCategory : undefined);
  }

  setAutoHideThreshold(category, threshold) {
    setOrDelete(this.scope.auto_hide_thresholds, category, threshold);
  }

  setIgnored(category, isIgnored) {
    const otherCategories = this.getField("ignored_categories").filter((name) => name !== category);
    this.scope.ignored_categories = isIgnored ? [...otherCategories, category] : otherCategories;
  }
}
