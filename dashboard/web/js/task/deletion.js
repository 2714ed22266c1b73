// The dialogs that delete ended Tasks.

import { callApi, formatQuery, getTaskPath } from "../api.js";
import { createCheckbox, showConfirmDialog, showToast } from "../controls.js";
import { h } from "../dom.js";
import { formatCount } from "../format.js";

const MAX_LISTED_TASKS = 5;

/** @param {string} id @param {() => unknown} onDeleted */
export function confirmDeletion(id, onDeleted) {
  const body = [
    h("p", {}, "It leaves the queue, and its branch stays in git."),
    h("p", {}, "Its report stays on disk, with the transcript and the recordings, unless you delete that too."),
    createCheckbox("Delete its report too", { name: "report" }),
  ];
  showConfirmDialog({ title: "Delete this task?", body, confirmLabel: "Delete", isDestructive: true }, (values) =>
    callApi(getTaskPath(id) + formatQuery({ report: values.has("report") }), "DELETE").then(onDeleted),
  );
}

/** @param {ClearResult["skipped"]} skipped */
const renderSkipped = (skipped) =>
  skipped.length > 0 && [
    h("p", {}, `${formatCount(skipped.length, "task")} will stay:`),
    h(
      "ul",
      {},
      skipped.slice(0, MAX_LISTED_TASKS).map(({ id, reason }) => h("li", {}, `${id}: ${reason}`)),
    ),
  ];

/**
 * @param {{repo?: string, q?: string, result?: string}} filter @param {string} newestEndTime of the Tasks on the page
 * @param {() => Promise<void>} onCleared
 */
export async function confirmClearing(filter, newestEndTime, onCleared) {
  const request = { ...filter, endedBefore: newestEndTime };
  /** @type {ClearResult} */
  const preview = await callApi("queue/clear", "POST", { ...request, dryRun: true });
  const isFiltered = Object.values(filter).some(Boolean);
  const body = [
    h(
      "p",
      {},
      isFiltered ? "This deletes every ended task that matches the filters." : "This deletes every ended task.",
    ),
    h(
      "p",
      {},
      "Their branches stay in git. Their reports stay on disk, with the transcripts and recordings, unless you delete those too.",
    ),
    renderSkipped(preview.skipped),
    createCheckbox("Delete their reports too", { name: "reports" }),
  ];
  const title = `Clear ${formatCount(preview.deleted, "ended task")}?`;
  showConfirmDialog({ title, body, confirmLabel: "Clear", isDestructive: true }, async (values) => {
    /** @type {ClearResult} */
    const { deleted, skipped } = await callApi("queue/clear", "POST", { ...request, reports: values.has("reports") });
    showToast(`Deleted ${formatCount(deleted, "task")}.${skipped.length ? ` ${skipped.length} stayed.` : ""}`);
    await onCleared();
  });
}
