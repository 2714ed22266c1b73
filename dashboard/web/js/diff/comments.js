// A comment in the diff, and its editor.

import { isSubmitShortcut } from "../controls.js";
import { h, setChildren } from "../dom.js";
import { formatLocation } from "../review/draft.js";

/**
 * Creates the box for the comment at `location`. Each keystroke is saved, and a blank comment removes the box.
 * @param {import("../review/draft.js").ReviewDraft} draft @param {CommentLocation} location
 * @param {() => void} restoreFocus
 */
export function createCommentBox(draft, location, restoreFocus) {
  const element = h("div", { class: "comment" });
  const label = formatLocation(location);
  let isEditing = false;

  function showComment() {
    const comment = draft.findComment(location);
    if (!comment) {
      draft.removeEventListener("change", handleDraftChange);
      return element.remove();
    }
    const editButton = h(
      "button",
      { type: "button", class: "small", "aria-label": `Edit the comment on ${label}`, onclick: startEditing },
      "Edit",
    );
    setChildren(element, h("p", {}, h("small", {}, "Not sent yet"), comment.text), editButton);
  }

  function handleDraftChange() {
    if (!isEditing) showComment();
  }

  function stopEditing() {
    isEditing = false;
    showComment();
    restoreFocus();
  }

  function startEditing() {
    isEditing = true;
    /** @type {HTMLTextAreaElement} */
    const input = h("textarea", {
      rows: 2,
      "aria-label": `Comment on ${label}`,
      placeholder: "What should be different here?",
      oninput: () => draft.saveComment({ ...location, text: input.value }),
      onkeydown: (event) => (isSubmitShortcut(event) || event.key === "Escape") && stopEditing(),
    });
    input.value = draft.findComment(location)?.text ?? "";
    const deleteComment = () => {
      draft.saveComment({ ...location, text: "" });
      stopEditing();
    };
    const buttons = [
      h("button", { type: "button", class: "small", onclick: deleteComment }, "Discard"),
      h("button", { type: "button", class: "small primary", onclick: stopEditing }, "Save comment"),
    ];
    setChildren(element, h("div", { class: "comment-editor" }, input, h("div", {}, buttons)));
    input.focus();
  }

  draft.addEventListener("change", handleDraftChange);
  return { element, showComment, startEditing };
}
