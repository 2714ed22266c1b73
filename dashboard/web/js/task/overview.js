// A Task's state, properties and history.

import { findArtifactUrl } from "../api.js";
import { renderWarning } from "../controls.js";
import { createIcon, h } from "../dom.js";
import {
  formatCost,
  formatDuration,
  renderCommit,
  renderDeliveryBadge,
  renderInlineCode,
  renderStatusBadge,
  renderStatusMessage,
  splitCamelCase,
} from "../format.js";
import { renderOutput } from "../review/checks.js";

/** @type {Record<string, Parameters<typeof createIcon>[0]>} */
const STEP_ICONS = { done: "check", failed: "cross", skipped: "dash" };
const VISIBLE_EVENT_COUNT = 8;

/** @param {Detail} detail */
export function renderHeadline({ card, status, artifacts, pullRequestMessage }) {
  const [firstLine, ...otherLines] = status.message.split("\n");
  const logUrl = card.reason === "ChecksFailed" && findArtifactUrl(artifacts, "logs/checks.log");
  const logLink = logUrl && h("a", { href: logUrl, target: "_blank" }, "Open the checks' log");
  const details =
    otherLines.length > 0 &&
    h("details", {}, h("summary", {}, "Details"), renderOutput(otherLines.join("\n")), logLink);
  const savedWork = status.saved?.map((name) => `Some work is not on the branch. It is kept as \`${name}\`.`);
  return [
    h("h1", {}, card.title),
    h("p", { class: "status" }, renderStatusBadge(card), " ", renderStatusMessage(card.reason, firstLine)),
    card.pullRequest &&
      h("p", { class: "status" }, renderDeliveryBadge(card), " ", renderInlineCode(pullRequestMessage ?? "")),
    details,
    [...(status.warnings ?? []), ...(savedWork ?? [])].map(renderWarning),
  ];
}

/** @param {Detail} detail */
export function renderSteps({ steps, card }) {
  const items = steps.map(({ name, state }) => {
    const icon = state in STEP_ICONS && createIcon(STEP_ICONS[state]);
    const marker = h("span", { class: "step-marker", role: "img", "aria-label": state }, icon);
    return h("li", { class: state, "aria-current": state === "current" && "step" }, marker, name);
  });
  return h("ol", { class: `steps ${card.section}`, "aria-label": "Progress" }, items);
}

/** @param {Detail} detail */
export function renderProperties({ card, status, spec, durationMs }) {
  const renderCode = (/** @type {string | undefined} */ text) => text && h("code", {}, text);
  const { type, model, command } = spec.agent ?? {};
  const urlMatch = status.deliveryURL?.match(/^https?:\/\/(.*)/);
  /** @type {[string, Child][]} */
  const properties = [
    ["Repo", h("a", { href: `#/?repo=${card.repo}` }, card.repo)],
    ["Host", card.host],
    ["Files", renderCode(status.artifacts)],
    ["Branch", renderCode(status.branch)],
    ["From", renderCode(status.baseBranch)],
    ["Commit", renderCommit(status.commit)],
    ["Delivery", urlMatch && h("a", { href: urlMatch[0], target: "_blank", rel: "noreferrer" }, urlMatch[1])],
    ["Agent", (spec.agent || !spec.verifyCommit) && [type ?? (command ? "command" : "claude"), model && `, ${model}`]],
    ["Devices", status.devices?.map(({ slot }) => slot).join(", ")],
    ["Took", card.section === "ended" && durationMs !== null && formatDuration(durationMs)],
    ["Cost", formatCost(card.costUsd)],
    ["Attempt", status.attempt > 1 && status.attempt],
  ];
  const items = properties.filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return [h("h2", {}, "About"), h("div", { class: "panel" }, h("dl", {}, items))];
}

/** Newest first. @param {Detail} detail */
export function renderTimeline({ events }) {
  const items = events.toReversed().map(({ time, type, reason, message }) => {
    const date = new Date(time);
    const timestamp = h(
      "time",
      { datetime: time, title: date.toLocaleString() },
      date.toLocaleTimeString([], { hour12: false }),
    );
    const text = h("p", {}, renderStatusMessage(reason, message.split("\n")[0] || " "));
    return h("li", { class: type === "Warning" && "warn" }, h("strong", {}, splitCamelCase(reason)), timestamp, text);
  });
  const renderList = (/** @type {HTMLElement[]} */ listItems) => h("ol", { class: "timeline" }, listItems);
  const olderItems = items.splice(VISIBLE_EVENT_COUNT);
  const olderList =
    olderItems.length > 0 && h("details", {}, h("summary", {}, `${olderItems.length} earlier`), renderList(olderItems));
  return items.length > 0 && [h("h2", {}, "Timeline"), h("div", { class: "panel" }, renderList(items), olderList)];
}
