// Behaviour shared by all pages: blurring, filters, logout and automatic refresh.

import { fetchText } from "./http.js";
import { showError } from "./notifications.js";
import { scheduleRefresh } from "./refresh.js";

const blurCheckbox = document.querySelector("#blur");
blurCheckbox.checked = localStorage.getItem("blur") === "true";
document.body.classList.toggle("unblurred", !blurCheckbox.checked);
blurCheckbox.addEventListener("change", () => {
  localStorage.setItem("blur", blurCheckbox.checked);
  document.body.classList.toggle("unblurred", !blurCheckbox.checked);
});
document.addEventListener("click", (event) => {
  const blurredText = event.target.closest("body:not(.unblurred) .user-text:not(.revealed)");
  if (!blurredText) return;
  // The click only reveals: it does not follow the link around the text.
  event.preventDefault();
  blurredText.classList.add("revealed");
});

// The selects are saved for the moderator. A search is only in the URL.
async function applyFilter() {
  const { search, ...savedFields } = Object.fromEntries(new FormData(filterForm));
  await fetchText("PUT", "/console/filter", savedFields);
  location.assign(location.pathname + (search ? `?${new URLSearchParams({ search })}` : ""));
}

const filterForm = document.querySelector("#filters");
filterForm?.addEventListener("change", ({ target }) => target.matches("select") && filterForm.requestSubmit());
filterForm?.addEventListener("submit", (event) => {
  event.preventDefault();
  applyFilter().catch(showError);
});
document.querySelector("#clear-filters")?.addEventListener("click", () => {
  for (const control of filterForm.querySelectorAll("[name]")) control.value = "";
  filterForm.requestSubmit();
});

document.querySelector("#log-out").addEventListener("click", () => {
  fetchText("POST", "/logout").then(() => location.assign("/login"), showError);
});

// On a narrow screen the navigation scrolls.
const currentLink = document.querySelector("[aria-current=page]");
currentLink.parentElement.scrollLeft = currentLink.offsetLeft - innerWidth / 2;
scheduleRefresh();
