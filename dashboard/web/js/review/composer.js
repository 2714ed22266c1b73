// The panel for a message to the agent. It is not modal, so the diff stays usable while it is open.

import { createButton, createField, createForm } from "../controls.js";
import { createIcon, h, renderIfChanged, setChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { formatLocation } from "./draft.js";

/**
 * @param {import("./draft.js").ReviewDraft} draft
 * @param {(action: string, body: object, idempotencyKey: string) => Promise<void>} sendAction
 */
export function createComposer(draft, sendAction) {
  const element = h("dialog", { class: "composer", "aria-labelledby": "composer-title" });
  /** @type {HTMLTextAreaElement} */
  const textInput = h("textarea", {
    name: "text",
    rows: 3,
    autofocus: true,
    oninput: () => draft.setText(textInput.value),
  });
  const commentList = h("div", { class: "composer-comments" });
  /** The gate that the Task waits at. @type {Approval | undefined} */
  let approval;

  /** @param {LineComment} comment */
  function renderComment(comment) {
    const location = formatLocation(comment);
    const attributes = { class: "quiet", "aria-label": `Delete the comment on ${location}` };
    const deleteButton = createButton(
      attributes,
      () => draft.saveComment({ ...comment, text: "" }),
      createIcon("cross"),
    );
    return h("li", {}, h("p", {}, h("code", {}, location), h("span", {}, comment.text)), deleteButton);
  }

  function renderDraft() {
    const comments = draft.listComments();
    if (textInput.value !== draft.text) textInput.value = draft.text;
    textInput.required = comments.length === 0;
    renderIfChanged(commentList, comments, () => {
      const label = `${formatCount(comments.length, "comment")} will be sent too`;
      return comments.length > 0 && [h("small", {}, label), h("ul", {}, comments.map(renderComment))];
    });
  }

  /** @param {string | undefined} hash of the gate that was shown when the panel opened */
  async function sendDraft(hash) {
    const comments = draft.listComments();
    if (!draft.text.trim() && comments.length === 0) throw new Error("Write what the agent should do.");
    await sendAction(hash ? "reject" : "reply", { hash, text: draft.text, comments }, draft.idempotencyKey);
    draft.clear();
    element.close();
  }

  function open() {
    const hash = approval?.hash;
    const field = createField(hash ? "What should be different?" : "What should the agent do next?", textInput);
    const buttons = [
      h("button", { type: "button", onclick: () => element.close() }, "Back"),
      h("button", { class: "primary" }, "Send"),
    ];
    const title = h("h2", { id: "composer-title" }, hash ? "Request changes" : "Reply");
    setChildren(
      element,
      title,
      createForm([field, commentList], buttons, () => sendDraft(hash)),
    );
    renderDraft();
    element.show();
    textInput.focus();
  }

  /** @param {Detail} detail */
  function update(detail) {
    approval = detail.status.approval;
  }

  element.addEventListener("keydown", (event) => event.key === "Escape" && element.close());
  draft.addEventListener("change", renderDraft);
  return { element, open, update };
}
