// One file of the diff. Its content loads when it is open and near the viewport.

import { callApi, formatQuery, getTaskPath } from "../api.js";
import { createButton, renderRetry } from "../controls.js";
import { h, setChildren } from "../dom.js";
import { formatSize, renderBadge } from "../format.js";
import { createImageComparison } from "../review/image-comparison.js";
import { createCommentBox } from "./comments.js";
import { createLineList, escapeInvisibleCharacters } from "./lines.js";

/** @type {Record<string, string>} */
const LABELS = { added: "New", deleted: "Deleted", renamed: "Renamed", lockfile: "Lockfile", generated: "Generated" };
/** The server's page size. */
const MAX_ESTIMATED_ROWS = 1000;
const ESTIMATED_CONTEXT_ROWS = 6;

/** @param {{added: number, removed: number}} counts */
export const renderLineCounts = ({ added, removed }) =>
  h(
    "span",
    { class: "line-counts" },
    h("ins", {}, `+${added.toLocaleString()}`),
    " ",
    h("del", {}, `−${removed.toLocaleString()}`),
  );

/** Returns the path, badges and counts of `file`. @param {ChangedFile} file @param {DiffContext} context */
export function renderFileLabel(file, { unexecutedLines, protectedPaths, updatedPaths }) {
  const path = escapeInvisibleCharacters(file.path);
  const nameIndex = path.lastIndexOf("/") + 1;
  const unexecutedCount = unexecutedLines.get(file.path)?.size;
  const badges = [
    updatedPaths.has(file.path) && renderBadge("accent", "Updated"),
    protectedPaths.has(file.path) && renderBadge("warn", "Protected"),
    [file.status, file.category].map((key) => key in LABELS && renderBadge("plain", LABELS[key])),
    Boolean(unexecutedCount) && renderBadge("warn", `${unexecutedCount} not executed`),
  ];
  return [
    h(
      "span",
      { class: "file-name" },
      h("code", {}, path.slice(0, nameIndex), h("b", {}, path.slice(nameIndex))),
      badges,
    ),
    !file.binary && renderLineCounts(file),
  ];
}

/** @param {ChangedFile} file @param {FileDiff} fileDiff */
function renderFileNotes({ path, oldPath, modeChange }, { binary, rowCount, old: oldSide, new: newSide }) {
  const sizes = [oldSide, newSide].flatMap((side) => (side ? [formatSize(side.size)] : [])).join(" → ");
  const images = createImageComparison({ before: oldSide?.image, after: newSide?.image }, path);
  const notes = [
    oldPath && `Renamed from ${escapeInvisibleCharacters(oldPath)}`,
    modeChange && `Mode ${modeChange}`,
    binary && `${images ? "Image" : "Binary file"}, ${sizes}`,
    !binary && rowCount === 0 && "The file is empty",
  ];
  return [
    notes.map((note) => note && h("p", { class: "file-note" }, note)),
    images && h("div", { class: "file-images" }, images),
  ];
}

/** For a file that has no lines to comment on. @param {ChangedFile} file @param {DiffContext} context */
function createFileComment({ path, status }, { diff, draft }) {
  const location = { path, removed: status === "deleted", revision: diff.commit };
  const container = h("div");
  const appendBox = () => {
    const box = createCommentBox(draft, location, () => button.focus());
    setChildren(container, box.element);
    return box;
  };
  const button = createButton({ class: "small" }, () => appendBox().startEditing(), "Comment on this file");
  if (draft.findComment(location)) appendBox().showComment();
  return [h("p", { class: "file-note" }, button), container];
}

/** @param {ChangedFile} file @param {DiffContext} context */
export function createFileSection(file, context) {
  const { taskId, diff, draft } = context;
  const body = h("div", { class: "file-body unloaded" });
  const hasComment = draft.listComments().some(({ path }) => path === file.path);
  const isOpen = hasComment || (file.category === "source" && (file.status !== "deleted" || file.binary));
  const element = h("details", { class: "file", open: isOpen }, h("summary", {}, renderFileLabel(file, context)), body);
  body.style.setProperty(
    "--row-count",
    String(Math.min(file.added + file.removed + ESTIMATED_CONTEXT_ROWS, MAX_ESTIMATED_ROWS)),
  );

  /** @param {number} offset @param {boolean} fullContext @returns {Promise<FileDiff>} */
  function fetchPage(offset, fullContext) {
    const query = formatQuery({ path: file.path, commit: diff.commit, since: diff.since, offset, fullContext });
    return callApi(getTaskPath(taskId, `diff/file${query}`));
  }

  /** @param {boolean} fullContext */
  async function loadContent(fullContext) {
    try {
      const firstPage = await fetchPage(0, fullContext);
      const lines = createLineList(file, context, () => loadContent(true));
      const footer = h("div", { class: "file-note" });
      /** @param {FileDiff} page */
      const appendPage = ({ rows, nextOffset, rowCount }) => {
        for (const row of rows) lines.appendRow(row);
        const label = `Show more (${(rowCount - (nextOffset ?? 0)).toLocaleString()} lines left)`;
        setChildren(
          footer,
          nextOffset && createButton({}, () => fetchPage(nextOffset, fullContext).then(appendPage), label),
        );
      };
      appendPage(firstPage);
      const fileComment = firstPage.rowCount === 0 && createFileComment(file, context);
      setChildren(body, renderFileNotes(file, firstPage), fileComment, lines.element, footer);
      context.reportFileResult(file.path, true);
    } catch (error) {
      setChildren(
        body,
        renderRetry(error, () => loadContent(fullContext)),
      );
      context.reportFileResult(file.path, false);
    }
    body.classList.remove("unloaded");
  }

  return { element, body, loadContent: () => loadContent(false) };
}
