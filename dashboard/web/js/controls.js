// Buttons, fields, dialogs and toasts.

import { getElement, h, setChildren } from "./dom.js";
import { renderInlineCode } from "./format.js";

const TOAST_DURATION_MS = 6000;
/** Longer than the interval between the two taps of a double tap. */
const PRESS_COOLDOWN_MS = 600;

/** The API's messages start in lower case and put names in backticks, as the CLI's do. @param {unknown} error */
export function renderError(error) {
  const text = error instanceof Error ? error.message : String(error);
  return renderInlineCode(/^[a-z]+ /.test(text) ? text[0].toUpperCase() + text.slice(1) : text);
}

/** @param {Child} message @param {Tone} tone */
export function showToast(message, tone = "plain") {
  const element = h("p", { class: `toast ${tone}` }, message);
  getElement("toasts").replaceChildren(element);
  setTimeout(() => element.remove(), TOAST_DURATION_MS);
}

/**
 * A container that outlives its buttons. After a pointer press on one, it ignores presses for a moment, because the
 * second tap of a double tap would hit whichever button has replaced the first.
 * @param {string} className @param {string} label
 */
export const createButtonGroup = (className, label) =>
  h("div", { class: className, role: "group", "aria-label": label });

/**
 * The button ignores presses while `action` runs, and shows its error.
 * @param {Record<string, string | boolean>} attributes @param {() => unknown} action @param {Child[]} label
 */
export function createButton(attributes, action, ...label) {
  const element = h("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", async (event) => {
    const isPointerPress = event.detail > 0;
    const group = isPointerPress ? element.closest("[role=group]") : null;
    if (element.ariaBusy || group?.ariaDisabled) return;
    element.ariaBusy = "true";
    group?.setAttribute("aria-disabled", "true");
    try {
      await action();
    } catch (error) {
      showToast(renderError(error), "bad");
    }
    element.ariaBusy = null;
    setTimeout(() => group?.removeAttribute("aria-disabled"), PRESS_COOLDOWN_MS);
  });
  return element;
}

/** @param {string} label @param {HTMLElement} control @param {Child} [hint] */
export function createField(label, control, hint) {
  control.id = `field-${control.getAttribute("name")}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const hintElement = hint && h("small", { id: `${control.id}-hint` }, hint);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, hintElement);
}

/** @param {string[][]} choices each a value and a label */
export const createOptions = (choices) => choices.map(([value, label]) => h("option", { value }, label));

/** @param {string} label @param {Parameters<typeof h>[1]} attributes */
export const createCheckbox = (label, attributes) =>
  h("label", { class: "choice" }, h("input", { type: "checkbox", ...attributes }), label);

/** @param {KeyboardEvent} event */
export const isSubmitShortcut = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey);

/**
 * If `onSubmit` fails, the form keeps its values and shows the error. Ctrl+Enter or Cmd+Enter submits it.
 * @param {Child} fields @param {Child} buttons @param {(values: FormData) => Promise<unknown>} onSubmit
 */
export function createForm(fields, buttons, onSubmit) {
  const errorMessage = h("p", { class: "error-message", role: "alert" });
  const element = h("form", {}, fields, errorMessage, h("div", { class: "buttons" }, buttons));
  element.addEventListener("keydown", (event) => isSubmitShortcut(event) && element.requestSubmit());
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    errorMessage.replaceChildren();
    await onSubmit(new FormData(element)).catch((error) => setChildren(errorMessage, renderError(error)));
    element.ariaBusy = null;
  });
  return element;
}

/**
 * @param {{title: string, body: Child, confirmLabel: string, isDestructive?: boolean}} options
 * @param {(values: FormData) => Promise<unknown>} onConfirm
 */
export function showConfirmDialog({ title, body, confirmLabel, isDestructive }, onConfirm) {
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" });
  dialog.addEventListener("close", () => dialog.remove());
  const buttons = [
    h("button", { type: "button", onclick: () => dialog.close() }, "Back"),
    h("button", { class: isDestructive ? "danger" : "primary" }, confirmLabel),
  ];
  const form = createForm(body, buttons, (values) => onConfirm(values).then(() => dialog.close()));
  dialog.append(h("h2", { id: "dialog-title" }, title), form);
  getElement("page").append(dialog);
  dialog.showModal();
}

/** @param {unknown} error @param {() => unknown} retry */
export const renderRetry = (error, retry) =>
  h(
    "div",
    { class: "error-message retry", role: "alert" },
    h("span", {}, renderError(error)),
    createButton({}, retry, "Try again"),
  );

/** @param {string} title @param {Child[]} children */
export const renderEmptyState = (title, ...children) => h("div", { class: "empty" }, h("h2", {}, title), children);

/** @param {Child} text */
export const renderPlaceholder = (text) => h("p", { class: "placeholder" }, text);

/** @param {string} text */
export const renderWarning = (text) => h("p", { class: "warning" }, renderInlineCode(text));
