// One Task in the queue's lists.

import { callApi, getTaskPath } from "./api.js";
import { createButton } from "./controls.js";
import { createIcon, h } from "./dom.js";
import {
  formatCost,
  formatCount,
  renderAge,
  renderBadge,
  renderDeliveryBadge,
  renderStatusBadge,
  renderStatusMessage,
  renderStrengthBadge,
} from "./format.js";

/** @param {Card} card @param {Child} [buttons] */
export function renderQueueRow(card, buttons) {
  const title = h("a", { id: `task-${card.id}`, class: "title", href: `#/tasks/${card.id}` }, card.title);
  const needsExplanation = card.section !== "ended" || card.phase === "Failed";
  const description =
    needsExplanation && h("p", { class: "description" }, renderStatusMessage(card.reason, card.message));
  const cost = formatCost(card.costUsd);
  const metadata = [
    renderStatusBadge(card),
    card.reason === "WorkReady" && renderStrengthBadge(card.strength),
    card.phase === "Succeeded" && card.checksPassed && renderBadge("plain", createIcon("check"), "Checks"),
    renderDeliveryBadge(card),
    card.warnings > 0 && renderBadge("warn", formatCount(card.warnings, "warning")),
    h("span", {}, card.host ? `${card.repo} on ${card.host}` : card.repo),
    cost && h("span", {}, cost),
    renderAge(card.since),
  ];
  return h(
    "li",
    {},
    h("div", { class: "summary" }, title, description, h("p", { class: "metadata" }, metadata)),
    buttons,
  );
}

/** @param {SectionPage} page @param {number} index @param {() => Promise<void>} refresh */
export function renderMoveButtons({ tasks, previous, next }, index, refresh) {
  const { id, title } = tasks[index];
  const previousId = tasks[index - 1]?.id ?? previous;
  const nextId = tasks[index + 1]?.id ?? next;
  /** @param {"top" | "up" | "down"} direction @param {string} label @param {object | "" | null} body */
  const createMoveButton = (direction, label, body) =>
    createButton(
      { id: `${direction}-${id}`, class: "quiet", title: label, "aria-label": `${label}: ${title}`, disabled: !body },
      () => body && callApi(getTaskPath(id, "move"), "POST", body).then(refresh),
      createIcon(direction),
    );
  return h(
    "div",
    { class: "row-buttons move-buttons" },
    createMoveButton("top", "Move to the top", previousId && { position: 1 }),
    createMoveButton("up", "Move up", previousId && { before: previousId }),
    createMoveButton("down", "Move down", nextId && { after: nextId }),
  );
}
