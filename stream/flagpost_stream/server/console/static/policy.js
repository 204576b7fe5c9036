// The policy form. Its controls only display and change the draft, so a browser's form restoration has no effect.

import { bindActions, runAction } from "./actions.js";
import { fetchJson } from "./http.js";
import { showError, showNotification } from "./notifications.js";
import { PolicyDraft } from "./policy-draft.js";
import { renderPreview } from "./policy-preview.js";
import { refreshRegions } from "./refresh.js";

const THRESHOLD_STEP = 0.01;
const ARROW_DIRECTIONS = { ArrowUp: 1, ArrowDown: -1 };

const form = document.querySelector("#policy");
const scopeTabs = document.querySelector("#scopes");
const errorElement = form.querySelector("#policy-error");
let draft, savedNumber, savedJson;

const hasUnsavedChanges = () => JSON.stringify(draft) !== savedJson;
const getLanguage = (element) => element.closest("[data-language]").dataset.language;
const getCategory = (element) => element.closest("[data-category]").dataset.category;

// Replaces the draft with `policy`, which is saved as `number`.
function loadPolicy({ number, policy }) {
  const community = draft?.community;
  draft = new PolicyDraft(policy);
  if (draft.communities.has(community)) draft.community = community;
  savedNumber = number;
  savedJson = JSON.stringify(draft);
  errorElement.hidden = true;
  renderScope();
}

function createScopeTab(community) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: community ?? "Default" });
  button.ariaCurrent = community === draft.community;
  button.addEventListener("click", () => {
    if (!form.reportValidity()) return;
    draft.community = community;
    renderScope();
    scopeTabs.querySelector("[aria-current=true]").focus();
  });
  return button;
}

// Sets every control from the draft. The preview sets the thresholds.
function renderScope() {
  scopeTabs.replaceChildren(...[null, ...draft.communities.keys()].map(createScopeTab));
  for (const element of document.querySelectorAll("[data-community-only]")) element.hidden = draft.community === null;
  for (const control of form.querySelectorAll("[data-field]")) {
    const value = draft.getField(control.dataset.field);
    control.value = Array.isArray(value) ? value.join("\n") : value;
  }
  for (const row of form.querySelectorAll(".category-rule")) {
    const { category } = row.dataset;
    const input = row.querySelector("[name=auto_hide]");
    input.value = draft.scope.auto_hide_thresholds[category] ?? "";
    input.placeholder = (draft.community !== null && draft.topLevel.auto_hide_thresholds[category]?.toString()) || "Off";
    const checkbox = row.querySelector("[name=ignored]");
    if (checkbox) checkbox.checked = draft.getField("ignored_categories").includes(category);
  }
  renderDraftStatus();
  updatePreview();
}

function renderDraftStatus() {
  for (const element of form.querySelectorAll(".threshold")) {
    element.querySelector("button").hidden = draft.getThreshold(getLanguage(element), getCategory(element)) === undefined;
  }
  for (const button of form.querySelectorAll("[data-inherit]")) button.hidden = !draft.isOverridden(button.dataset.inherit);
  form.querySelector("#unsaved").hidden = !hasUnsavedChanges();
}

let isPreviewInFlight = false;
let isPreviewStale = false;

// At most one request is in flight, so that dragging a slider cannot flood the server or reorder responses.
async function updatePreview() {
  isPreviewStale = true;
  if (isPreviewInFlight) return;
  isPreviewInFlight = true;
  while (isPreviewStale) {
    isPreviewStale = false;
    const body = { policy: draft.omitTerms(), community: draft.community };
    const preview = await fetchJson("POST", "/v1/policy/preview", body).catch(showError);
    // A stale preview would move a slider back while it is dragged.
    if (preview && !isPreviewStale) renderPreview(form, preview);
  }
  isPreviewInFlight = false;
}

function applyInput(control) {
  if (!control.validity.valid) return;
  if (control.matches("textarea")) {
    draft.scope[control.dataset.field] = control.value.split("\n").map((line) => line.trim()).filter(Boolean);
  } else if (control.matches("select")) {
    draft.scope[control.dataset.field] = control.value;
  } else if (control.name === "ignored") {
    draft.setIgnored(getCategory(control), control.checked);
  } else if (control.name === "auto_hide") {
    draft.setAutoHideThreshold(getCategory(control), control.value ? control.valueAsNumber : undefined);
  } else {
    draft.setThreshold(getLanguage(control), getCategory(control), control.valueAsNumber);
    for (const input of control.closest(".threshold").querySelectorAll("input")) {
      if (input !== control) input.value = control.value;
    }
  }
  renderDraftStatus();
  if (!control.matches("textarea")) updatePreview();
}

// The inputs have step="any", so that 0.437 is valid. The browser would then step by 1.
function stepThreshold(event) {
  const input = event.target;
  const direction = ARROW_DIRECTIONS[event.key];
  if (!direction || !input.matches("[type=number]")) return;
  event.preventDefault();
  // An empty auto-hide threshold starts at the value that hides the fewest posts.
  const threshold = input.value ? input.valueAsNumber + direction * THRESHOLD_STEP : 1;
  input.value = Number(Math.min(1, Math.max(0, threshold)).toFixed(10));
  applyInput(input);
}

// Sends a request that replaces the policy. A rejection stays on the page, and the draft is kept.
async function replacePolicy(method, path, body, successMessage) {
  // The response replaces the draft, which would lose what is typed meanwhile.
  form.inert = true;
  try {
    loadPolicy(await fetchJson(method, path, { ...body, number: savedNumber }));
    showNotification(successMessage);
  } catch (error) {
    errorElement.textContent =
      error.status === 409
        ? "Not saved: another admin has changed the policy since this page loaded. Reload it to see their changes."
        : `Not saved. ${error.message}`;
    errorElement.hidden = false;
  } finally {
    form.inert = false;
  }
  await refreshRegions({ force: true });
}

async function restorePolicy({ dataset }) {
  const loss = hasUnsavedChanges() ? " Your unsaved changes will be lost." : "";
  if (!confirm(`Put policy ${dataset.number} in force again?${loss}`)) return;
  const body = { restore: Number(dataset.number) };
  await replacePolicy("POST", "/v1/policy/restore", body, `Policy ${dataset.number} is restored`);
}

form.addEventListener("input", ({ target }) => applyInput(target));
form.addEventListener("keydown", stepThreshold);
form.addEventListener("click", ({ target }) => {
  if (target.matches(".threshold button")) draft.setThreshold(getLanguage(target), getCategory(target), undefined);
  else if (target.matches("[data-inherit]")) draft.scope[target.dataset.inherit] = null;
  else return;
  renderScope();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  runAction(() => replacePolicy("PUT", "/console/policy", { policy: draft }, "The policy is saved"));
});
document.querySelector("#add-community")?.addEventListener("submit", (event) => {
  event.preventDefault();
  draft.addCommunity(event.target.elements.community.value.trim());
  event.target.reset();
  renderScope();
});
document.querySelector("#remove-community")?.addEventListener("click", () => {
  draft.removeCommunity();
  renderScope();
});
addEventListener("beforeunload", (event) => hasUnsavedChanges() && event.preventDefault());
bindActions({ restorePolicy });

loadPolicy({ number: Number(form.dataset.number), policy: JSON.parse(form.dataset.savedPolicy) });
