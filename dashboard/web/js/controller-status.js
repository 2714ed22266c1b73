// Whether a controller runs, in the header and as a notice.

import { callApi } from "./api.js";
import { createButton } from "./controls.js";
import { getElement, h, renderIfChanged } from "./dom.js";
import { serializeCalls } from "./events.js";

const LABELS = {
  running: "Controller running",
  idle: "Controller idle",
  stopped: "Controller stopped",
  offline: "Offline",
};

export const statusIndicator = h("span", { class: "health" });

/** @param {keyof typeof LABELS} state */
function renderNotice(state) {
  if (state === "offline") return h("p", { class: "notice" }, "The dashboard cannot be reached. Trying again…");
  if (state !== "stopped") return null;
  const startController = () => callApi("worker", "POST").then(refreshControllerStatus);
  const hint = h("small", {}, h("code", {}, "execbro service install"), " keeps one running.");
  const message = h("span", {}, "No controller is running, so tasks wait.", hint);
  return h("p", { class: "notice" }, message, createButton({}, startController, "Start one"));
}

/** @param {keyof typeof LABELS} state */
export function showControllerStatus(state) {
  statusIndicator.dataset.state = state;
  statusIndicator.textContent = LABELS[state];
  statusIndicator.title = state === "idle" ? "A controller starts when you queue a task." : "";
  renderIfChanged(getElement("notices"), state, () => renderNotice(state));
}

export const refreshControllerStatus = serializeCalls(async () => {
  const { status, needed } = await callApi("worker");
  showControllerStatus(status === "stopped" && !needed ? "idle" : status);
});

export const isControllerRunning = () => statusIndicator.dataset.state === "running";
