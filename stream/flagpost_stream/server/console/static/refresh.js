// Reloads the [data-auto-refresh] regions of a page, and keeps what the user did in them.

import { fetchText } from "./http.js";
import { showError } from "./notifications.js";

const REFRESH_INTERVAL_MS = 3000;
const STATEFUL_SELECTOR = "a, button, summary, details, .user-text";
let latestRequestNumber = 0;

// Returns the stateful elements of `region` by a key that a reload preserves: the row's id, the tag and an index.
function indexElements(region) {
  const groups = Map.groupBy(
    region.querySelectorAll(STATEFUL_SELECTOR),
    (element) => `${element.closest("[id]").id} ${element.tagName}`,
  );
  return new Map([...groups].flatMap(([key, group]) => group.map((element, index) => [`${key} ${index}`, element])));
}

function replaceRegion(region, newRegion) {
  const oldElements = indexElements(region);
  const focusedElement = document.activeElement;
  region.replaceChildren(...newRegion.childNodes);
  for (const [key, element] of indexElements(region)) {
    const oldElement = oldElements.get(key);
    if (oldElement?.open) element.open = true;
    if (oldElement?.classList.contains("revealed")) element.classList.add("revealed");
    if (oldElement === focusedElement) element.focus({ preventScroll: true });
  }
}

function isInUse(region) {
  const selection = getSelection();
  const hasSelection = !selection.isCollapsed && region.contains(selection.anchorNode);
  // A touch screen keeps :hover on the last row that was tapped.
  const isHovered = matchMedia("(hover: hover)").matches && region.querySelector(".row:hover");
  return hasSelection || isHovered || region.querySelector(":popover-open");
}

// Without `force`, it skips a region that is in use, so that rows do not move under the pointer.
export async function refreshRegions({ force = false } = {}) {
  const requestNumber = ++latestRequestNumber;
  const html = await fetchText("GET", location.pathname + location.search);
  if (!force && requestNumber !== latestRequestNumber) return;
  const newDocument = new DOMParser().parseFromString(html, "text/html");
  for (const region of document.querySelectorAll("[data-auto-refresh]")) {
    if (force || !isInUse(region)) replaceRegion(region, newDocument.getElementById(region.id));
  }
}

export function scheduleRefresh() {
  setTimeout(async () => {
    if (!document.hidden) await refreshRegions().catch(showError);
    scheduleRefresh();
  }, REFRESH_INTERVAL_MS);
}
