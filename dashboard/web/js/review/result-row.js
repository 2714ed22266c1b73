// The layout that the review's sections share.

import { createIcon, h } from "../dom.js";
import { renderBadge } from "../format.js";

/** @type {Record<Tone, Parameters<typeof createIcon>[0]>} */
const TONE_ICONS = { good: "check", bad: "cross", warn: "alert", busy: "dash", accent: "dash", plain: "dash" };

/** @param {Tone} tone */
export const renderToneIcon = (tone) => h("span", { class: `tone-icon ${tone}` }, createIcon(TONE_ICONS[tone]));

/**
 * A row with a body can be expanded, and renders the body when it first is.
 * @param {{tone: Tone, title: Child, label: string, renderBody?: false | (() => Child), isOpen?: boolean}} row
 */
export function renderResultRow({ tone, title, label, renderBody, isOpen }) {
  const heading = [renderToneIcon(tone), h("span", { class: "result-title" }, title), renderBadge(tone, label)];
  if (!renderBody) return h("div", { class: "result" }, h("div", { class: "result-heading" }, heading));
  const details = h("details", { class: "result", open: isOpen }, h("summary", { class: "result-heading" }, heading));
  const appendBody = () => details.append(h("div", { class: "result-body" }, renderBody()));
  if (isOpen) appendBody();
  else details.addEventListener("toggle", appendBody, { once: true });
  return details;
}

/** Renders nothing without rows. @param {string} title @param {Child[]} rows @param {Child} [link] */
export const renderResultSection = (title, rows, link) =>
  rows.some(Boolean) &&
  h(
    "section",
    {},
    h("div", { class: "section-heading" }, h("h2", {}, title), link),
    h("div", { class: "results" }, rows),
  );
