// The rows of one file's diff.

import { h } from "../dom.js";
import { formatCount } from "../format.js";
import { createCommentBox } from "./comments.js";

/** A longer line, as of minified code, scrolls inside its row. */
const LONG_LINE_LENGTH = 2000;
const SIGNS = { added: "+", removed: "−", context: " " };

/** Characters that hide or reorder text would let a line look like another. @param {string} text */
export const escapeInvisibleCharacters = (text) =>
  text.replace(
    /[\u200b\u202a-\u202e\u2066-\u2069\ufeff]/g,
    (character) => `<U+${character.charCodeAt(0).toString(16)}>`,
  );

/** @param {DiffToken} token @param {number} index @param {DiffToken[]} tokens */
function renderToken({ text, class: tokenClass, changed }, index, tokens) {
  // The carriage return of a CRLF is shown only where it is the change.
  const visibleText = index === tokens.length - 1 && !changed ? text.replace(/\r$/, "") : text;
  const content = escapeInvisibleCharacters(visibleText).replaceAll("\r", "␍");
  const className = tokenClass && `token-${tokenClass}`;
  return changed || className ? h(changed ? "mark" : "span", { class: className }, content) : content;
}

/** @param {ChangedFile} file @param {DiffContext} context @param {() => unknown} showFullContext */
export function createLineList(file, { diff, draft, unexecutedLines }, showFullContext) {
  const element = h("div", { class: "lines", onclick: handleClick, onkeydown: handleArrowKey });
  const unexecuted = unexecutedLines.get(file.path);
  /** @type {WeakMap<Element, CommentLocation>} */
  const locations = new WeakMap();
  /** @type {WeakMap<Element, ReturnType<typeof createCommentBox>>} */
  const commentBoxes = new WeakMap();
  /** The only line number that Tab stops at; the arrow keys move it. @type {HTMLElement | undefined} */
  let tabStop;

  /** @param {HTMLElement} button */
  function setTabStop(button) {
    if (tabStop) tabStop.tabIndex = -1;
    tabStop = button;
    button.tabIndex = 0;
  }

  /** @param {Element} line @param {CommentLocation} location */
  function getOrCreateCommentBox(line, location) {
    const existingBox = commentBoxes.get(line);
    if (existingBox?.element.parentNode) return existingBox;
    const box = createCommentBox(draft, location, () => line.querySelector("button")?.focus());
    commentBoxes.set(line, box);
    line.after(box.element);
    return box;
  }

  /** @param {MouseEvent} event */
  function handleClick({ target }) {
    const line = /** @type {Element} */ (target).closest(".line");
    const location = line && locations.get(line);
    const isSelectingText = !(target instanceof HTMLButtonElement) && getSelection()?.isCollapsed === false;
    if (line && location && !isSelectingText) getOrCreateCommentBox(line, location).startEditing();
  }

  /** @param {KeyboardEvent} event */
  function handleArrowKey(event) {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!step || !(event.target instanceof HTMLButtonElement) || !event.target.matches(".line-number")) return;
    const buttons = [...element.querySelectorAll("button.line-number")];
    const nextButton = /** @type {HTMLElement | undefined} */ (buttons[buttons.indexOf(event.target) + step]);
    if (!nextButton) return;
    event.preventDefault();
    setTabStop(nextButton);
    nextButton.focus();
  }

  /** @param {DiffRow} row */
  function appendRow({ kind, oldLine, newLine, lineCount, noNewline, tokens }) {
    if (kind === "gap") {
      const label = `Show ${formatCount(lineCount ?? 0, "unchanged line")}`;
      return element.append(h("button", { type: "button", class: "gap", onclick: showFullContext }, label));
    }
    const removed = kind === "removed";
    const lineNumber = removed ? oldLine : newLine;
    const path = removed ? (file.oldPath ?? file.path) : file.path;
    const location = { path, line: lineNumber, removed, revision: removed ? diff.oldRevision : diff.commit };
    const isUnexecuted = kind === "added" && unexecuted?.has(lineNumber ?? 0);
    const isLong = tokens.reduce((length, token) => length + token.text.length, 0) > LONG_LINE_LENGTH;
    const label = `Comment on ${kind === "context" ? "" : `${kind} `}line ${lineNumber}`;
    const button = h("button", {
      type: "button",
      class: "line-number",
      tabindex: -1,
      "aria-label": label,
      "data-number": lineNumber,
    });
    const line = h(
      "div",
      { class: `line ${kind}${isUnexecuted ? " unexecuted" : ""}`, "data-sign": SIGNS[kind] },
      button,
      h(
        "code",
        isLong ? { class: "long", tabindex: 0 } : {},
        tokens.map(renderToken),
        noNewline && kind !== "context" && h("small", {}, "no newline at the end"),
      ),
      isUnexecuted &&
        h("span", {
          class: "coverage-mark",
          role: "img",
          "aria-label": "Not executed by the proof",
          title: "Not executed by the proof",
        }),
    );
    if (!tabStop && kind !== "context") setTabStop(button);
    locations.set(line, location);
    element.append(line);
    if (draft.findComment(location)) getOrCreateCommentBox(line, location).showComment();
  }

  return { element, appendRow };
}
