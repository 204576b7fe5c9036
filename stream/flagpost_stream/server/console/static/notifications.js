const NOTIFICATION_TIMEOUT_MS = 3000;
const ERROR_TIMEOUT_MS = 8000;
const notification = document.querySelector("#notification");
let notificationTimer;

export function showNotification(message, isError = false) {
  notification.textContent = message;
  notification.className = isError ? "failed" : "";
  notification.hidden = false;
  clearTimeout(notificationTimer);
  const timeout = isError ? ERROR_TIMEOUT_MS : NOTIFICATION_TIMEOUT_MS;
  notificationTimer = setTimeout(() => (notification.hidden = true), timeout);
}

export function showError(error) {
  showNotification(error.message, true);
}

// Returns the message of `error` as a sentence, without the field name that starts an API error.
export function describeError(error) {
  const message = error.message.replace(/^\w+: /, "");
  return message[0].toUpperCase() + message.slice(1) + (message.endsWith(".") ? "" : ".");
}
