// Formatting values for display.

import { h } from "./dom.js";

/** @type {Record<string, string>} */
export const PLATFORM_LABELS = { ios: "iOS", android: "Android", web: "Web" };

/** @type {Record<string, string>} */
export const DELIVERY_LABELS = {
  branch: "Keep the branch local",
  push: "Push the branch",
  pullRequest: "Open a pull request",
  direct: "Merge into the base branch",
};

/** `PlanReady` as `Plan ready`. @param {string} identifier */
export const splitCamelCase = (identifier) =>
  identifier.replace(/(?<=[a-z])[A-Z]/g, (capital) => ` ${capital.toLowerCase()}`);

/** @param {number} count @param {string} noun */
export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} milliseconds */
export function formatDuration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
}

/** @param {string} time */
function formatAge(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes}m ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)}h ago` : `${Math.floor(minutes / 1440)}d ago`;
}

/** @param {string | null} time */
export const renderAge = (time) => time && h("time", { class: "age", datetime: time }, formatAge(time));

export function refreshAges() {
  for (const element of document.querySelectorAll("time.age")) {
    element.textContent = formatAge(element.getAttribute("datetime") ?? "");
  }
}

/** Returns `false` for less than a cent. @param {number} usd */
export const formatCost = (usd) => usd >= 0.005 && `$${usd.toFixed(2)}`;

/** @param {number} bytes */
export const formatSize = (bytes) => (bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`);

/** The controller's messages put commands in backticks. @param {string} text */
export const renderInlineCode = (text) =>
  text.split(/`([^`]*)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @param {string | null | undefined} commit */
export const renderCommit = (commit) => commit && h("code", {}, commit.slice(0, 10));

/** @param {Tone} tone @param {Child[]} children */
export const renderBadge = (tone, ...children) => h("span", { class: `badge ${tone}` }, children);

/** Green is only for a proof that shows the change. @param {Strength} strength */
export const renderStrengthBadge = (strength) =>
  renderBadge(strength === "Verified" ? "good" : "plain", splitCamelCase(strength));

/** @param {Card} card */
export function renderStatusBadge({ section, phase, reason, strength }) {
  const label = splitCamelCase(reason || phase);
  if (section === "attention") return renderBadge("warn", label);
  if (section === "running") return renderBadge("busy", label);
  if (phase === "Failed") return renderBadge("bad", /failed/i.test(label) ? label : `Failed: ${label.toLowerCase()}`);
  if (reason === "Unverified") return renderBadge("plain", "Succeeded, unverified");
  // An earlier version gave this reason to any proof.
  if (reason === "Verified" && strength !== reason) return renderBadge("plain", splitCamelCase(strength));
  return renderBadge(phase === "Succeeded" && strength === "Verified" ? "good" : "plain", label);
}

/** For these reasons the controller's message names a command, where the page has a button. @type {Record<string, string>} */
const MESSAGE_OVERRIDES = {
  PlanReady: "Its plan waits for your approval.",
  WorkReady: "Its work waits for your approval.",
  NeedsDecisions: "The agent needs your answers to go on.",
  Suspended: "It keeps its worktree and session until you resume it.",
};

const COMMAND_HINT_PATTERN = /; `execbro (deliver|reply|retry) [^`]*`[^.]*/;
/** The sentence with which the message at the delivery gate may start. */
const PROTECTED_CHANGES_PATTERN = /^Protected files changed: .*?\. (?=Commit )/;

/** @param {string} reason @param {string} message */
export const renderStatusMessage = (reason, message) =>
  renderInlineCode(
    reason in MESSAGE_OVERRIDES
      ? `${message.match(PROTECTED_CHANGES_PATTERN)?.[0] ?? ""}${MESSAGE_OVERRIDES[reason]}`
      : message.replace(COMMAND_HINT_PATTERN, "") || "The controller has not read it yet.",
  );

/** @param {Card} card */
export function renderDeliveryBadge({ delivered, pullRequest }) {
  const tone = pullRequest === "Merged" ? "accent" : "plain";
  if (pullRequest) return renderBadge(tone, `Pull request ${pullRequest.toLowerCase()}`);
  return delivered && delivered !== "Branch" && renderBadge("plain", splitCamelCase(delivered));
}
