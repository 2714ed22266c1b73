// The results of the Repo's checks.

import { findArtifactUrl } from "../api.js";
import { h, makeFocusable } from "../dom.js";
import { renderInlineCode } from "../format.js";
import { renderResultRow, renderResultSection } from "./result-row.js";

/** @type {Record<string, [Tone, string]>} */
const OUTCOME_STYLES = {
  Passed: ["good", "Passed"],
  Failed: ["bad", "Failed"],
  AlreadyFailing: ["warn", "Already failing"],
  NotRun: ["plain", "Not run"],
};

/** A program's output, scrolled to its end, where a failure usually is. @param {string} text */
export const renderOutput = (text) => makeFocusable(h("div", { class: "output" }, h("pre", {}, text)));

/** @param {CheckResult} check */
function renderCheck({ command, outcome, output }) {
  const [tone, label] = OUTCOME_STYLES[outcome];
  const note = outcome === "AlreadyFailing" && h("p", {}, "It fails in the same way on the base commit.");
  const renderBody = output ? () => [note, renderOutput(output)] : undefined;
  return renderResultRow({ tone, label, title: h("code", {}, command), renderBody, isOpen: outcome === "Failed" });
}

/** For a Task that has no result for each check. @param {Condition | undefined} condition */
function renderCondition(condition) {
  const [firstLine, ...output] = (condition?.message || "The checks have not run on this commit.").split("\n");
  const hasFailed = condition?.reason === "ChecksFailed";
  const [tone, label] = OUTCOME_STYLES[condition?.status === "True" ? "Passed" : hasFailed ? "Failed" : "NotRun"];
  const renderBody = output.length > 0 && (() => renderOutput(output.join("\n")));
  return renderResultRow({ tone, label, title: renderInlineCode(firstLine), renderBody, isOpen: hasFailed });
}

/** @param {Detail} detail */
export function renderChecks({ status, artifacts }) {
  const condition = status.conditions.find(({ type }) => type === "ChecksPassed");
  const isCurrent = condition !== undefined && condition.reason !== "Superseded";
  const rows =
    isCurrent && status.checks?.length
      ? status.checks.map(renderCheck)
      : [renderCondition(isCurrent ? condition : undefined)];
  const logUrl = condition?.reason !== "NoChecks" && findArtifactUrl(artifacts, "logs/checks.log");
  return renderResultSection("Checks", rows, logUrl && h("a", { href: logUrl, target: "_blank" }, "Full log"));
}
