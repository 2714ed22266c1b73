import { callApi, getTaskPath, hasStatus } from "../api.js";
import { renderEmptyState } from "../controls.js";
import { createDiffView } from "../diff/view.js";
import { createIcon, h, renderIfChanged } from "../dom.js";
import { serializeCalls } from "../events.js";
import { ReviewDraft } from "../review/draft.js";
import { createActionBars } from "../task/actions.js";
import { createActivityLog } from "../task/activity.js";
import { renderHeadline, renderProperties, renderSteps, renderTimeline } from "../task/overview.js";
import { createScreenshotPanel } from "../task/screenshot.js";
import { createTabs } from "../task/tabs.js";
import { getLastQueueHash } from "./queue.js";

/** @param {Detail} initialDetail @param {string} tabName @param {() => Promise<void>} refresh */
function createTaskView(initialDetail, tabName, refresh) {
  const { id } = initialDetail.card;
  let approvalHash = initialDetail.status.approval?.hash;
  const headline = h("div", { class: "headline" });
  const steps = h("div", { class: "progress" });
  const properties = h("div");
  const timeline = h("div");
  const draft = new ReviewDraft(initialDetail.uid);
  const screenshot = createScreenshotPanel();
  const log = createActivityLog(id, screenshot.showImage);
  const diffView = createDiffView(id, draft, () => actions.render());
  const actions = createActionBars(draft, diffView, refresh);
  const tabs = createTabs(id, tabName, log, diffView);
  const backLink = h("a", { class: "back", href: getLastQueueHash() }, createIcon("back"), "Queue");
  const element = h(
    "article",
    { class: "task" },
    h("div", { class: "toolbar" }, backLink, actions.secondaryBar),
    h("div", { class: "task-header" }, headline, steps),
    h("div", { class: "task-body" }, actions.decisionBar, tabs.element),
    h("div", { class: "sidebar" }, screenshot.element, properties, timeline),
    actions.composer,
  );

  /** @param {Detail} detail */
  async function update(detail) {
    const { card, status } = detail;
    document.title = `${card.title} · execbro`;
    // A new plan or commit is read from its verdict on.
    if (status.approval && status.approval.hash !== approvalHash) scrollTo(0, 0);
    approvalHash = status.approval?.hash;
    renderIfChanged(headline, [card, status.message, status.warnings, status.saved, detail.pullRequestMessage], () =>
      renderHeadline(detail),
    );
    renderIfChanged(steps, [detail.steps, card.section], () => renderSteps(detail));
    renderIfChanged(properties, [card, status, detail.durationMs], () => renderProperties(detail));
    renderIfChanged(timeline, detail.events, () => renderTimeline(detail));
    const diffLoaded = diffView.update(detail);
    actions.update(detail);
    screenshot.update(detail);
    tabs.update(detail);
    await Promise.all([diffLoaded, log.update(detail)]);
  }

  return { element, update, readLog: log.readEntries, uid: initialDetail.uid };
}

/** @param {string} id @param {string} tabName @returns {Page} */
export function createTaskPage(id, tabName) {
  const container = h("div", { class: "column wide" });
  /** @type {ReturnType<typeof createTaskView> | undefined} */
  let taskView;

  /** @type {() => Promise<void>} */
  const refresh = serializeCalls(async () => {
    /** @type {Detail | null} */
    const detail = await callApi(getTaskPath(id)).catch((error) => {
      if (hasStatus(error, 404)) return null;
      throw error;
    });
    if (!container.isConnected) return;
    if (detail?.uid !== taskView?.uid) taskView = detail ? createTaskView(detail, tabName, refresh) : undefined;
    const queueLink = h("a", { href: getLastQueueHash() }, "Go to the queue");
    const renderNotFound = () => renderEmptyState("There is no such task", "It may have been deleted.", queueLink);
    renderIfChanged(container, detail?.uid ?? null, () => taskView?.element ?? renderNotFound());
    if (detail) await taskView?.update(detail);
  });

  return { view: container, taskId: id, eventHandlers: { task: refresh, output: async () => taskView?.readLog() } };
}
