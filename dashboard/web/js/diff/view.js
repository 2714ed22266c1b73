// The Task's diff: its scope, its file list and its files.

import { callApi, formatQuery, getTaskPath, hasStatus } from "../api.js";
import { renderPlaceholder, renderRetry, renderWarning } from "../controls.js";
import { h, setChildren } from "../dom.js";
import { formatCount, renderCommit } from "../format.js";
import { hasChanges, isReviewable } from "../task/tabs.js";
import { createFileSection, renderFileLabel, renderLineCounts } from "./file.js";

/** Files load when they are this close to the viewport. */
const PRELOAD_MARGIN = "600px 0px";
const CATEGORY_ORDER = ["source", "generated", "lockfile"];
/** More files are appended in batches of this size, so that the first ones are drawn at once. */
const FILE_BATCH_SIZE = 30;

/** @param {Diff} diff @param {string | undefined} baseBranch */
function renderRebaseNotice({ rebase, files }, baseBranch) {
  if (!rebase) return null;
  const summary = `Since your last review it was rebased onto ${formatCount(rebase.commitCount, "new commit")} of ${baseBranch}.`;
  const conclusion = files.length
    ? "Apart from those commits, the files below differ."
    : "Apart from those commits, nothing differs from what you reviewed.";
  const omittedCount = rebase.commitCount - rebase.commits.length;
  const items = [...rebase.commits, omittedCount > 0 && `and ${omittedCount} more`].map(
    (text) => text && h("li", {}, text),
  );
  return h("div", { class: "rebase-notice" }, h("p", {}, `${summary} ${conclusion}`), h("ul", {}, items));
}

/** Explains why a Task is at the gate again after an approval. @param {Detail} detail @param {Diff | null} recentDiff */
function renderRepeatedGateNotice({ lastReview, status }, recentDiff) {
  if (!lastReview?.approved || !status.approval) return null;
  const newCommitCount = recentDiff?.rebase?.commitCount;
  const cause = newCommitCount
    ? `${status.baseBranch} gained ${formatCount(newCommitCount, "commit")}, so the work was rebased and checked again.`
    : "the branch changed, so the work was checked again.";
  const fileCount = recentDiff?.files.length;
  const difference = fileCount
    ? `Its own changes differ in ${formatCount(fileCount, "file")}.`
    : "Its own changes are the same.";
  const text = ["You approved ", renderCommit(lastReview.commit), `. Then ${cause} `, recentDiff && difference];
  return h("p", { class: "warning" }, text);
}

/** @param {DiffContext} context @returns {Child} */
function renderFiles(context) {
  const files = context.diff.files.toSorted(
    (a, b) => CATEGORY_ORDER.indexOf(a.category) - CATEGORY_ORDER.indexOf(b.category),
  );
  const fileList = h("ol");
  const fileSections = h("div");
  /** @type {WeakMap<Element, () => unknown>} */
  const loaders = new WeakMap();
  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        observer.unobserve(target);
        loaders.get(target)?.();
      }
    },
    { rootMargin: PRELOAD_MARGIN },
  );

  /** @param {ChangedFile} file */
  function appendFile(file) {
    const { element, body, loadContent } = createFileSection(file, context);
    const goToFile = () => {
      element.open = true;
      element.scrollIntoView();
      element.querySelector("summary")?.focus({ preventScroll: true });
    };
    loaders.set(body, loadContent);
    if (element.open) observer.observe(body);
    else element.addEventListener("toggle", loadContent, { once: true });
    fileList.append(h("li", {}, h("button", { type: "button", onclick: goToFile }, renderFileLabel(file, context))));
    fileSections.append(element);
  }

  /** @param {number} start */
  function appendBatch(start) {
    const end = start + FILE_BATCH_SIZE;
    for (const file of files.slice(start, end)) appendFile(file);
    if (end < files.length) requestAnimationFrame(() => setTimeout(() => appendBatch(end)));
  }

  appendBatch(0);
  return [files.length > 1 && h("nav", { class: "file-list", "aria-label": "Changed files" }, fileList), fileSections];
}

/**
 * @param {string} taskId @param {import("../review/draft.js").ReviewDraft} draft
 * @param {() => void} onStateChange
 */
export function createDiffView(taskId, draft, onStateChange) {
  const element = h("section", { class: "diff", "aria-label": "Diff" });
  const repeatedGateNotice = h("div");
  /** @type {DiffState} */
  let listState = "loading";
  /** @type {Set<string>} */
  let failedPaths = new Set();
  let currentKey = "";

  /** @param {DiffState} state */
  function setListState(state) {
    listState = state;
    failedPaths = new Set();
    onStateChange();
  }

  /** @param {string | undefined} since @returns {Promise<Diff>} */
  const fetchDiff = (since) => callApi(getTaskPath(taskId, `diff${formatQuery({ since, patch: "false" })}`));

  /** @param {Detail} detail @param {Diff} diff @param {Diff} fullDiff @param {Diff | null} recentDiff */
  function showDiff(detail, diff, fullDiff, recentDiff) {
    setListState("loaded");
    setChildren(repeatedGateNotice, renderRepeatedGateNotice(detail, recentDiff));
    const ownFailedPaths = failedPaths;
    const coverage = detail.proof?.coverage?.measured ?? [];
    /** @type {DiffContext} */
    const context = {
      taskId,
      diff,
      draft,
      unexecutedLines: new Map(coverage.map(({ path, unexecutedLines }) => [path, new Set(unexecutedLines)])),
      protectedPaths: new Set(detail.status.protectedChanges?.map(({ path }) => path)),
      updatedPaths: new Set(diff === fullDiff ? recentDiff?.files.map(({ path }) => path) : []),
      reportFileResult(path, isLoaded) {
        if (isLoaded) ownFailedPaths.delete(path);
        else ownFailedPaths.add(path);
        onStateChange();
      },
    };
    /** @param {string} id @param {string} label @param {Diff} scope */
    const renderScopeButton = (id, label, scope) => {
      const onclick = () => showDiff(detail, scope, fullDiff, recentDiff);
      return h("button", { id, type: "button", "aria-pressed": `${scope === diff}`, onclick }, label);
    };
    const scopeButtons = recentDiff && [
      renderScopeButton("scope-recent", "Since my last review", recentDiff),
      renderScopeButton("scope-all", "All changes", fullDiff),
    ];
    const emptyMessage = diff.since
      ? "The task has changed nothing since your last review."
      : "The branch does not differ from where it started.";
    const totals = h(
      "p",
      { class: "totals" },
      `${formatCount(diff.files.length, "file")} at `,
      renderCommit(diff.commit),
      renderLineCounts(diff),
    );
    const hasUnexecutedLines = coverage.some(({ unexecutedLines }) => unexecutedLines.length > 0);
    const legend = [
      "Select a line to comment on it. ",
      hasUnexecutedLines && [h("span", { class: "coverage-mark" }), " marks a line that the proof did not execute."],
    ];
    setChildren(
      element,
      h("div", { class: "section-heading" }, h("h2", {}, "Changes"), totals),
      scopeButtons && h("div", { class: "segmented" }, scopeButtons),
      fullDiff.leaks.length > 0 &&
        renderWarning(`Leak: this diff adds the real value of ${fullDiff.leaks.join(", ")}.`),
      renderRebaseNotice(diff, detail.status.baseBranch),
      diff.files.length
        ? [h("small", {}, legend), renderFiles(context)]
        : !diff.rebase && renderPlaceholder(emptyMessage),
    );
  }

  /** @param {Detail} detail @param {string | undefined} since */
  async function loadDiff(detail, since) {
    const requestKey = currentKey;
    setListState("loading");
    setChildren(repeatedGateNotice);
    setChildren(element, renderPlaceholder("Loading the diff…"));
    try {
      // The reviewed commit may no longer exist.
      const ignoreUnknownCommit = (/** @type {unknown} */ error) =>
        hasStatus(error, 400) ? null : Promise.reject(error);
      const [fullDiff, recentDiff] = await Promise.all([
        fetchDiff(undefined),
        since ? fetchDiff(since).catch(ignoreUnknownCommit) : null,
      ]);
      if (requestKey === currentKey) showDiff(detail, recentDiff ?? fullDiff, fullDiff, recentDiff);
    } catch (error) {
      if (requestKey !== currentKey) return;
      // In a fleet only the Task's host has its commits, so no retry can load them here.
      const isOnOtherHost = detail.card.host !== null && hasStatus(error, 409);
      setChildren(
        element,
        renderRetry(error, () => loadDiff(detail, since)),
      );
      setListState(isOnOtherHost ? "unavailable" : "failed");
    }
  }

  /** @param {Detail} detail */
  async function update(detail) {
    const { status, lastReview, proof } = detail;
    const since = isReviewable(detail) ? lastReview?.commit : undefined;
    const key = JSON.stringify([status.baseCommit, status.commit, since, proof?.coverage, status.protectedChanges]);
    if (key === currentKey && listState !== "failed") return;
    currentKey = key;
    if (hasChanges(detail)) await loadDiff(detail, since);
    else setListState("loaded");
  }

  /** @returns {DiffState} */
  const getState = () => (failedPaths.size > 0 ? "failed" : listState);

  return { element, repeatedGateNotice, getState, update };
}
