import { bindActions } from "./actions.js";
import { collectDecision, describeDecision } from "./choices.js";
import { fetchText } from "./http.js";
import { describeError, showNotification } from "./notifications.js";
import { refreshRegions } from "./refresh.js";

// Posts `body` to the route `operation` of the review that contains `button`.
async function updateReview(button, operation, body, successMessage) {
  const { reviewId } = button.closest("[data-review-id]").dataset;
  try {
    await fetchText("POST", `/console/reviews/${reviewId}/${operation}`, body);
    showNotification(successMessage);
  } catch (error) {
    if (![404, 409, 410].includes(error.status)) throw error;
    showNotification(describeError(error), true);
  }
  await refreshRegions({ force: true });
}

function changeReview(button) {
  const decision = collectDecision(button);
  return updateReview(button, "change", decision, `Changed to ${describeDecision(decision)}`);
}

function undoReview(button) {
  return updateReview(button, "undo", undefined, "Undone");
}

bindActions({ submitDecision: changeReview, undoReview });
