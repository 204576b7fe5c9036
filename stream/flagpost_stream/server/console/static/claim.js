// The claimed item on the review page.

import { fetchText } from "./http.js";

const container = document.querySelector("#claim");
let renderedHtml = null;

export const getClaim = () => container.firstElementChild?.dataset ?? {};
export const hasClaim = () => "claimToken" in getClaim();
export const getClaimPath = () => `/console/claims/${getClaim().claimToken}`;

const listVariantCheckboxes = () => [...container.querySelectorAll("[name=text_hash]")];

export function listExcludedHashes() {
  return listVariantCheckboxes().filter(({ checked }) => !checked).map(({ value }) => value);
}

// Returns the number of posts that a decision would resolve.
export function countIncludedPosts() {
  const checkboxes = listVariantCheckboxes();
  if (!checkboxes.length) return hasClaim() ? 1 : 0;
  return checkboxes.reduce((sum, { checked, dataset }) => sum + (checked ? Number(dataset.postCount) : 0), 0);
}

export function revealTexts() {
  for (const element of container.querySelectorAll(".user-text")) element.classList.add("revealed");
}

export function clearClaim() {
  container.replaceChildren();
  renderedHtml = null;
}

// Displays `html`, a response of POST /console/claims.
export function renderClaim(html) {
  // Replacing an unchanged empty state would take the focus from its button.
  if (html === renderedHtml) return;
  container.innerHTML = renderedHtml = html;
  document.querySelector("#backlog-size").textContent = getClaim().backlogSize;
  if (!hasClaim()) return;
  scrollTo(0, 0);
  const textElement = container.querySelector("#text");
  textElement.scrollIntoView({ block: "nearest" });
  announceOverflow(textElement);
  highlightText(textElement, getClaim().itemId);
}

async function highlightText(textElement, itemId) {
  const html = await fetchText("GET", `/console/items/${itemId}/text`).catch(() => null);
  if (html === null || !textElement.isConnected) return;
  textElement.innerHTML = html;
  announceOverflow(textElement);
}

// If `textElement` scrolls, says so, lists its marked words, and scrolls to the first.
function announceOverflow(textElement) {
  const notice = container.querySelector("#overflow-notice");
  notice.hidden = textElement.scrollHeight <= textElement.clientHeight + 1;
  const marks = [...textElement.querySelectorAll("mark")];
  if (notice.hidden || !marks.length) return;
  const markedWords = new Set(marks.map((mark) => mark.textContent));
  notice.querySelector(".user-text").textContent = [...markedWords].join(", ");
  notice.querySelector("span").hidden = false;
  if (!textElement.scrollTop) textElement.scrollTop = marks[0].offsetTop - textElement.clientHeight / 2;
}

// Shows `message` on an item that can no longer be judged. The item stays until the moderator continues.
export function markClaimLost(message) {
  delete getClaim().claimToken;
  getClaim().requiresContinue = "";
  const notice = container.querySelector("#lost-notice");
  notice.querySelector("span").textContent = message;
  notice.hidden = false;
}
