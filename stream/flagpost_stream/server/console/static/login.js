import { fetchText } from "./http.js";

// Returns the URL in the `next` parameter if it has this origin, or else the review page's.
function getReturnUrl() {
  const url = URL.parse(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
  return url?.origin === location.origin ? url.href : "/";
}

async function createSession(secret) {
  try {
    await fetchText("POST", "/login", { secret });
    // The undo stack in this tab may be another moderator's.
    sessionStorage.clear();
    location.replace(getReturnUrl());
  } catch (error) {
    document.querySelector("#login-error").textContent = error.message;
  }
}

// The secret is in the URL fragment, which browsers do not send, so no proxy or access log records it.
function redeemLoginLink() {
  const secret = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  if (secret) createSession(secret);
}

document.querySelector("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  createSession(document.querySelector("#secret").value);
});
addEventListener("hashchange", redeemLoginLink);
redeemLoginLink();
