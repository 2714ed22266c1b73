// What a reviewer reads before the diff: the verdict, and what supports it.

import { h, renderMarkdown } from "../dom.js";
import { formatCount, renderCommit, renderInlineCode } from "../format.js";
import { renderChecks } from "./checks.js";
import { renderProof } from "./proof.js";
import { renderResultRow, renderResultSection, renderToneIcon } from "./result-row.js";

/** @type {Record<Strength, {tone: Tone, level: number, title: string, explanation: string}>} */
const VERDICTS = {
  Verified: {
    tone: "good",
    level: 3,
    title: "Verified",
    explanation: "A flow shows the change on the running app, and the proof found no regression.",
  },
  NoVisibleChange: {
    tone: "warn",
    level: 2,
    title: "No visible change",
    explanation: "Its flows pass alike before and after. That is right for a refactoring, and suspect for a feature.",
  },
  Launched: {
    tone: "warn",
    level: 1,
    title: "Launched only",
    explanation: "The app starts and the proof found no regression, but no flow shows the change.",
  },
  Unverified: { tone: "warn", level: 0, title: "Not proved", explanation: "" },
};
const MAX_LEVEL = VERDICTS.Verified.level;

/** @param {Coverage | null | undefined} coverage */
function formatCoverage(coverage) {
  if (!coverage) return null;
  if (!coverage.measured) return `Which lines ran is unknown: ${coverage.unavailable}`;
  const executedCount = coverage.measured.reduce((sum, file) => sum + file.executedLines.length, 0);
  const totalCount = coverage.measured.reduce((sum, file) => sum + file.unexecutedLines.length, executedCount);
  return totalCount > 0 && `It executed ${executedCount} of ${formatCount(totalCount, "changed line")} of app code.`;
}

/** @param {Detail} detail */
function renderVerdict({ card, status, proof }) {
  const { tone, level, title, explanation } = VERDICTS[card.strength];
  const condition = status.conditions.find(({ type }) => type === "Verified");
  const cause = condition?.reason !== "Superseded" && condition?.message.split("\n")[0];
  const hasRegressions = Boolean(proof?.regressions.length);
  const actualTone = hasRegressions || (card.phase === "Failed" && level === 0) ? "bad" : tone;
  const bars = Array.from({ length: MAX_LEVEL }, (_, index) => h("span", { class: index < level && "filled" }));
  const meter = h("span", { class: "strength", role: "img", "aria-label": `Strength ${level} of ${MAX_LEVEL}` }, bars);
  const devices = status.proof?.devices.map(({ slot }) => slot).join(" and ");
  const baseCommit = status.proof?.baseCommit;
  const scope = devices && [
    "Ran ",
    renderCommit(status.commit),
    baseCommit && [" against ", renderCommit(baseCommit)],
    ` on ${devices}. `,
  ];
  return h(
    "section",
    { class: `verdict ${actualTone}`, "aria-label": "Verdict" },
    h(
      "div",
      { class: "verdict-heading" },
      renderToneIcon(actualTone),
      h("h2", {}, hasRegressions ? "The proof failed" : title),
      meter,
    ),
    h("p", {}, explanation || renderInlineCode(cause || "The proof has not run on this commit.")),
    h("small", {}, scope, formatCoverage(proof?.coverage)),
  );
}

/** @param {ProtectedChange} change */
const renderProtectedChange = ({ path, kind, description }) =>
  renderResultRow({
    tone: "warn",
    label: kind,
    title: [h("code", {}, path), h("small", {}, renderInlineCode(description))],
  });

/** Returns the values that `renderEvidence` reads. @param {Detail} detail */
export function listEvidenceDependencies({ card, status, proof, html, artifacts }) {
  const linkedFiles = artifacts.filter(({ path }) => /\.(png|jpg)$|checks\.log$/.test(path)).map(({ url }) => url);
  const conditions = status.conditions.filter(({ type }) => ["Verified", "ChecksPassed"].includes(type));
  const statusFields = [
    status.commit,
    status.approval,
    status.proof,
    status.checks,
    status.protectedChanges,
    conditions,
  ];
  return [card.phase, card.strength, statusFields, proof, html.summary, linkedFiles];
}

/** @param {Detail} detail @param {HTMLElement} repeatedGateNotice */
export function renderEvidence(detail, repeatedGateNotice) {
  const { status, html } = detail;
  const summaryHeading = h(
    "div",
    { class: "section-heading" },
    h("h2", {}, "The agent's summary"),
    h("small", {}, "Its own claim"),
  );
  const checks = renderChecks(detail);
  const hasFailedCheck = status.conditions.some(({ reason }) => reason === "ChecksFailed");
  return h(
    "div",
    { class: "evidence" },
    repeatedGateNotice,
    renderVerdict(detail),
    hasFailedCheck && checks,
    renderResultSection("Protected changes", (status.protectedChanges ?? []).map(renderProtectedChange)),
    renderProof(detail),
    !hasFailedCheck && checks,
    html.summary && h("section", {}, summaryHeading, renderMarkdown(html.summary)),
  );
}
