// The actions and the keyboard shortcuts of the review page.

import { bindActions, isBusy, runAction, runBackgroundAction, startCooldown } from "./actions.js";
import { clearCategories, collectDecision, describeDecision } from "./choices.js";
import * as claim from "./claim.js";
import { fetchJson, fetchText } from "./http.js";
import { describeError, showNotification } from "./notifications.js";

const POLL_INTERVAL_MS = 2000;
const MAX_UNDO_COUNT = 100;
const LOST_CLAIM_MESSAGES = {
  removed: "This post has been edited or deleted.",
  reassigned: "Another moderator has taken this post.",
  decided: "This post has been decided.",
};

const picker = document.querySelector("[data-picker]");
const noteInput = picker.querySelector("[name=note]");
const queueFilter = Object.fromEntries(new FormData(document.querySelector("#filters")));
// In sessionStorage, so that it survives a reload and belongs to one tab.
const undoStack = JSON.parse(sessionStorage.getItem("undoStack") ?? "[]");
// A tab has one claim. Its id is in sessionStorage only between two pages, because a duplicated tab copies that.
const tabId = sessionStorage.getItem("tabId") ?? crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
sessionStorage.removeItem("tabId");

function saveUndoStack() {
  sessionStorage.setItem("undoStack", JSON.stringify(undoStack.slice(-MAX_UNDO_COUNT)));
}

function updateControls() {
  const postCount = claim.countIncludedPosts();
  for (const control of picker.querySelectorAll("button, input")) control.disabled = !claim.hasClaim();
  for (const button of picker.querySelectorAll("[data-action=submitDecision]")) button.disabled ||= !postCount;
  picker.querySelector("[data-action=undoReview]").disabled = !undoStack.length;
  picker.querySelector("#fine-label").textContent = "isHidden" in claim.getClaim() ? "Fine: unhide" : "Fine";
  picker.querySelector("#post-count").textContent = claim.hasClaim() && postCount > 1 ? `Settles ${postCount} posts` : "";
}

async function claimItem(itemId = null) {
  const body = { ...queueFilter, item_id: itemId, tab_id: tabId };
  claim.renderClaim(await fetchText("POST", "/console/claims", body));
  clearCategories(picker);
  noteInput.value = "";
  updateControls();
}

// Removes the current item first, so that it cannot be judged again if the next claim fails.
async function claimNextItem(itemId = null) {
  claim.clearClaim();
  try {
    await claimItem(itemId);
  } catch (error) {
    updateControls();
    throw error;
  }
}

async function resolveClaim(button) {
  const decision = collectDecision(button);
  try {
    const body = { ...decision, item_id: claim.getClaim().itemId, excluded_text_hashes: claim.listExcludedHashes() };
    const result = await fetchJson("POST", `${claim.getClaimPath()}/judge`, body);
    undoStack.push({ reviewId: result.review_id, note: decision.note });
    saveUndoStack();
    const subject = result.post_count > 1 ? ` ${result.post_count} posts` : "";
    showNotification(`Marked${subject} as ${describeDecision(decision)}`);
  } catch (error) {
    // After a network failure the item stays, and the server answers a repeated request with its first result.
    if (error.status === 0) throw new Error(`${error.message} Choose again to retry.`);
    if (error.status !== 409) throw error;
    showNotification(`Not saved. ${describeError(error)}`, true);
  }
  await claimNextItem();
}

async function skipClaim() {
  await fetchText("POST", `${claim.getClaimPath()}/skip`);
  await claimNextItem();
}

async function clearSkips() {
  await fetchText("DELETE", "/console/skips");
  await claimNextItem();
}

async function undoReview() {
  const decision = undoStack.at(-1);
  let result = null;
  try {
    result = await fetchJson("POST", `/console/reviews/${decision.reviewId}/undo`);
  } catch (error) {
    // After any other error the decision stays on the stack for a retry.
    if (![404, 409, 410].includes(error.status)) throw error;
    showNotification(describeError(error), true);
  }
  undoStack.pop();
  saveUndoStack();
  updateControls();
  if (!result) return;
  showNotification("Undone");
  await claimNextItem(result.item_id);
  if (claim.getClaim().itemId === String(result.item_id)) noteInput.value = decision.note ?? "";
}

async function checkClaimStatus() {
  const { claimToken, itemId } = claim.getClaim();
  const { status } = await fetchJson("GET", `${claim.getClaimPath()}?item_id=${itemId}`);
  // An action that started meanwhile may itself have ended the claim.
  if (status === "valid" || isBusy() || claimToken !== claim.getClaim().claimToken) return;
  claim.markClaimLost(LOST_CLAIM_MESSAGES[status]);
  updateControls();
}

async function pollQueue() {
  await claimItem();
  if (claim.hasClaim()) startCooldown();
}

function pollServer() {
  if (document.hidden || isBusy()) return;
  // The refresh of the page's regions reports a network failure.
  if (claim.hasClaim()) checkClaimStatus().catch(() => {});
  else if (!("requiresContinue" in claim.getClaim())) runBackgroundAction(pollQueue);
}

function handleKey(event) {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target === noteInput && ["Enter", "Escape"].includes(event.key)) return noteInput.blur();
  if (event.target.matches("select, input:not([type=checkbox])")) return;
  const key = event.key.toLowerCase();
  if (key === "enter" && event.target.matches("a, button, summary")) return;
  // A digit key's other character ticks a category. That is Shift and the digit on most layouts.
  const digit = event.code.match(/^Digit(\d)$/)?.[1];
  if (digit && !/^\d$/.test(key)) {
    if (!isBusy()) picker.querySelector(`[name=category][data-digit="${digit}"]`)?.click();
  } else if (key === "r") {
    claim.revealTexts();
  } else if (key === "n") {
    event.preventDefault();
    noteInput.focus();
  } else if (key === "escape") {
    clearCategories(picker);
  } else {
    const buttons = [...document.querySelectorAll(`button[aria-keyshortcuts~="${CSS.escape(key)}" i]:enabled`)];
    buttons.find((button) => button.checkVisibility())?.click();
  }
}

bindActions({ submitDecision: resolveClaim, skipClaim, clearSkips, undoReview, claimNextItem: () => claimNextItem() });
document.addEventListener("keydown", handleKey);
document.querySelector("#claim").addEventListener("change", updateControls);
// A button that kept the focus after a click would take the next Enter from Confirm.
picker.addEventListener("click", ({ target, detail }) => detail && target.closest("button")?.blur());
addEventListener("pagehide", () => {
  sessionStorage.setItem("tabId", tabId);
  if (claim.hasClaim()) fetchText("DELETE", claim.getClaimPath()).catch(() => {});
});
// A page from the back-forward cache shows a claim that it has released.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
setInterval(pollServer, POLL_INTERVAL_MS);

// The parameter is removed so that a reload continues with the queue instead of asking for a decided item.
const pageUrl = new URL(location);
const requestedItemId = pageUrl.searchParams.get("item");
pageUrl.searchParams.delete("item");
history.replaceState(null, "", pageUrl);
runAction(() => claimNextItem(requestedItemId));
