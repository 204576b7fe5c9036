import { bindActions } from "./actions.js";
import { fetchJson } from "./http.js";
import { showNotification } from "./notifications.js";
import { refreshRegions } from "./refresh.js";

async function deployBundle(operation, body) {
  try {
    const { version } = await fetchJson("POST", `/v1/models/${operation}`, body);
    showNotification(`${version} is live`);
  } finally {
    await refreshRegions({ force: true });
  }
}

async function promoteBundle({ dataset }) {
  const force = "force" in dataset;
  if (force && !confirm("This model has not passed the gate. Make it live anyway?")) return;
  await deployBundle("promote", { version: dataset.version, force });
}

// The version makes the server refuse a click on a stale page.
function rollBackBundle({ dataset }) {
  return deployBundle("rollback", { version: dataset.version });
}

async function requestRetrain() {
  await fetchJson("POST", "/v1/models/retrain");
  showNotification("A retrain is starting");
  await refreshRegions({ force: true });
}

bindActions({ promoteBundle, rollBackBundle, requestRetrain });
