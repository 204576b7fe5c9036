// The category picker of the review and history pages. A button decides at once, with the ticked categories.

const getPicker = (element) => element.closest("[data-picker]");
const listTickedCategories = (picker) => [...picker.querySelectorAll("[name=category]:checked")].map(({ value }) => value);

export function describeDecision(decision) {
  return [decision.choice, ...decision.other_categories].join(" + ").replaceAll("_", " ");
}

// Returns the request body for a click on `button`. "fine" ignores the ticked categories.
export function collectDecision(button) {
  const picker = getPicker(button);
  const tickedCategories = button.dataset.choice === "fine" ? [] : listTickedCategories(picker);
  const [choice, ...otherCategories] = new Set([...tickedCategories, button.dataset.choice].filter(Boolean));
  return { choice, other_categories: otherCategories, note: picker.querySelector("[name=note]").value.trim() || null };
}

export function clearCategories(picker) {
  for (const checkbox of picker.querySelectorAll("[name=category]")) checkbox.checked = false;
}

// Shift and a click on a category's button ticks it. This runs in the capture phase, before bindActions.
document.addEventListener(
  "click",
  (event) => {
    const checkbox = event.target.closest("button")?.closest(".choice")?.querySelector("input");
    if (!event.shiftKey || !checkbox) return;
    event.preventDefault();
    checkbox.checked = !checkbox.checked;
  },
  true,
);
