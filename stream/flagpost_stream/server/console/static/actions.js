// Mutual exclusion of the actions that change data, so that a double press or double click acts once.

import { showError } from "./notifications.js";

// An action replaces the content under the pointer. No one can read the new content in less time than this.
const COOLDOWN_MS = 400;
const main = document.querySelector("main");
let pendingAction = null;

export const isBusy = () => main.ariaBusy === "true";

// Runs the async `action`, unless another is running or ended less than COOLDOWN_MS ago.
export async function runAction(action) {
  if (isBusy()) return;
  main.ariaBusy = "true";
  // A background action is already in flight, and this one must see its result.
  await pendingAction;
  await action().catch(showError);
  setTimeout(() => (main.ariaBusy = "false"), COOLDOWN_MS);
}

// Runs the async `action` for a timer. It delays an action of the user instead of blocking it.
export async function runBackgroundAction(action) {
  if (isBusy() || pendingAction) return;
  pendingAction = action().catch(showError);
  await pendingAction;
  pendingAction = null;
}

// Blocks actions for COOLDOWN_MS, after a background action has replaced content.
export function startCooldown() {
  runAction(async () => {});
}

// Calls `actions[name](button)` through runAction for each click on a button with data-action="name".
export function bindActions(actions) {
  document.addEventListener("click", (event) => {
    const button = event.target.closest("[data-action]");
    // `detail` counts the clicks of a double click, whose interval the system sets and can exceed COOLDOWN_MS.
    if (!button || event.detail > 1 || event.defaultPrevented) return;
    const action = actions[button.dataset.action];
    if (action) runAction(() => action(button));
  });
}
