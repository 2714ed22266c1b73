// The flows, routes and regressions of a proof.

import { findArtifactUrl, getArtifactUrl } from "../api.js";
import { h } from "../dom.js";
import { formatCount, renderCommit, renderInlineCode, splitCamelCase } from "../format.js";
import { renderOutput } from "./checks.js";
import { createImageComparison } from "./image-comparison.js";
import { renderResultRow, renderResultSection } from "./result-row.js";

/** Other verdicts are plain. @type {Record<string, Tone>} */
const VERDICT_TONES = {
  ShowsChange: "good",
  Passed: "good",
  Fixed: "good",
  Changed: "warn",
  Removed: "warn",
  Flaky: "warn",
  NotRun: "warn",
  AlreadyFailing: "warn",
  Failed: "bad",
  Regression: "bad",
};
/** @type {Record<string, string>} */
const ORIGIN_LABELS = {
  Agent: "The agent's flow",
  Added: "A repo flow that the task adds",
  Edited: "A repo flow that the task edits",
  Deleted: "A repo flow that the task deletes",
  Repo: "A repo flow",
};
/** More rows with images start collapsed. */
const MAX_OPEN_ROWS = 2;

/** @param {string} verdict */
const getVerdictStyle = (verdict) => ({
  tone: VERDICT_TONES[verdict] ?? "plain",
  label: verdict === "ShowsChange" ? "Shows the change" : splitCamelCase(verdict),
});

/** @param {ComparisonImages} images @param {Artifact[]} artifacts @param {string} subject */
function renderImages({ before, after, difference }, artifacts, subject) {
  const findUrl = (/** @type {string | undefined} */ path) => findArtifactUrl(artifacts, path);
  return createImageComparison(
    { before: findUrl(before), after: findUrl(after), difference: findUrl(difference) },
    subject,
  );
}

/** @param {{steps: string[], baseFailure?: FlowFailure, finalFailure?: FlowFailure}} flow */
function renderFlowSteps({ steps, baseFailure, finalFailure }) {
  /** @param {number | undefined} index */
  const renderFailures = (index) => [
    baseFailure &&
      baseFailure.stepIndex === index &&
      h("small", {}, `Before, it fails here: ${baseFailure.message.split("\n")[0]}`),
    finalFailure &&
      finalFailure.stepIndex === index &&
      h("small", { class: "failure" }, `It fails here: ${finalFailure.message}`),
  ];
  const items = steps.map((step, index) => h("li", {}, step, renderFailures(index)));
  return [renderFailures(undefined), h("ol", { class: "flow-steps" }, items)];
}

/** @param {FlowComparison[]} flows @param {Artifact[]} artifacts */
function renderFlows(flows, artifacts) {
  const getRank = (/** @type {FlowComparison} */ { verdict, origin }) =>
    VERDICT_TONES[verdict] === "bad" ? 0 : verdict === "ShowsChange" ? 1 : origin === "Repo" ? 3 : 2;
  return flows
    .toSorted((a, b) => getRank(a) - getRank(b))
    .map((flow, index) => {
      const description = h("div", {}, h("p", {}, renderInlineCode(flow.explanation)), renderFlowSteps(flow));
      return renderResultRow({
        ...getVerdictStyle(flow.verdict),
        title: [flow.name, h("small", {}, `${ORIGIN_LABELS[flow.origin]}, on ${flow.device}`)],
        renderBody: () =>
          h("div", { class: "with-images" }, renderImages(flow.images, artifacts, flow.name), description),
        isOpen: index < MAX_OPEN_ROWS && getRank(flow) < 3,
      });
    });
}

/** @param {RouteComparison[]} routes @param {Artifact[]} artifacts */
function renderRoutes(routes, artifacts) {
  const isUnremarkable = (/** @type {RouteComparison} */ route) =>
    ["Unchanged", "Skipped"].includes(route.verdict) && route.newConsoleErrors.length === 0;
  const rows = routes
    .filter((route) => !isUnremarkable(route))
    .map(({ route, device, verdict, explanation, newConsoleErrors, images }) => {
      const errors = newConsoleErrors.length > 0 && [
        h("p", {}, "New console errors:"),
        renderOutput(newConsoleErrors.join("\n")),
      ];
      const hasBody = Boolean(explanation || errors || images.before || images.after);
      const subtitle = errors ? `${device}, ${formatCount(newConsoleErrors.length, "new console error")}` : device;
      return renderResultRow({
        ...getVerdictStyle(verdict),
        title: [h("code", {}, route), h("small", {}, subtitle)],
        renderBody:
          hasBody && (() => [explanation && h("p", {}, explanation), errors, renderImages(images, artifacts, route)]),
      });
    });
  const summaryRows = ["Unchanged", "Skipped"].map((verdict) => {
    const group = routes.filter((route) => isUnremarkable(route) && route.verdict === verdict);
    const renderItem = (/** @type {RouteComparison} */ { route, device, explanation }) =>
      h("li", {}, h("code", {}, route), ` on ${device}`, explanation && `: ${explanation}`);
    const title = formatCount(new Set(group.map(({ route }) => route)).size, "route");
    const tone = verdict === "Unchanged" ? "good" : "plain";
    return (
      group.length > 0 &&
      renderResultRow({ tone, title, label: verdict, renderBody: () => h("ul", {}, group.map(renderItem)) })
    );
  });
  return [...rows, ...summaryRows];
}

/** @param {Regression[]} regressions @param {Artifact[]} artifacts @param {boolean} isFixed */
const renderRegressions = (regressions, artifacts, isFixed) =>
  regressions.map(({ subject, device, commit, message, images }, index) =>
    renderResultRow({
      tone: isFixed ? "plain" : "bad",
      label: isFixed ? "Fixed by the agent" : "Regression",
      title: [subject, h("small", {}, `On ${device}, at `, renderCommit(commit))],
      renderBody: () => [renderOutput(message), renderImages(images, artifacts, subject)],
      isOpen: !isFixed && index < MAX_OPEN_ROWS,
    }),
  );

/** @param {ProofDetails} proof @param {Artifact[]} artifacts */
function renderNotes({ exceptions, retiredFlows, fixedRegressions, writes, limitations }, artifacts) {
  const writeItems = writes.map(({ method, url, count }) =>
    h("li", {}, h("code", {}, `${method} ${url}`), count > 1 && ` ×${count}`),
  );
  return [
    ...exceptions.map(({ device, message }) =>
      renderResultRow({
        tone: "warn",
        label: "Exception",
        title: [message.split("\n")[0], h("small", {}, `While the agent used the app on ${device}`)],
        renderBody: message.includes("\n") && (() => renderOutput(message)),
      }),
    ),
    ...retiredFlows.map((flow) =>
      renderResultRow({
        tone: "warn",
        label: flow.retirement,
        title: [
          flow.name,
          h("small", {}, `An earlier flow of the agent. Its last result: ${getVerdictStyle(flow.verdict).label}`),
        ],
        renderBody: () => [h("p", {}, flow.explanation), renderFlowSteps(flow)],
      }),
    ),
    ...renderRegressions(fixedRegressions, artifacts, true),
    writes.length > 0 &&
      renderResultRow({
        tone: "plain",
        label: "Writes",
        title: "The proof sent requests that write",
        renderBody: () => h("ul", {}, writeItems),
      }),
    ...limitations.map((text) =>
      renderResultRow({ tone: "plain", label: "Not examined", title: renderInlineCode(text) }),
    ),
  ];
}

/** The screenshots of the launch, for a proof that has no other images. @param {Detail} detail */
function renderLaunchScreenshots({ status, artifacts }) {
  const figures = (status.proof?.screenshots ?? []).map((path, index) => {
    const artifact = artifacts.find((candidate) => path.endsWith(`/${candidate.path}`));
    const slot = status.proof?.devices[index]?.slot;
    const image = artifact && h("img", { src: getArtifactUrl(artifact), alt: `The app after its launch on ${slot}` });
    return image && h("figure", {}, h("figcaption", {}, slot), image);
  });
  return (
    figures.some(Boolean) &&
    renderResultSection("The launch", [h("div", { class: "comparison-images launch" }, figures)])
  );
}

/** @param {Detail} detail */
export function renderProof(detail) {
  const { proof, artifacts } = detail;
  const hasFlowImages = proof?.flows.some(({ origin, images }) => origin !== "Repo" && images.after);
  return [
    proof && renderResultSection("Regressions", renderRegressions(proof.regressions, artifacts, false)),
    !hasFlowImages && renderLaunchScreenshots(detail),
    proof && [
      renderResultSection("Flows", renderFlows(proof.flows, artifacts)),
      renderResultSection("Routes", renderRoutes(proof.routes, artifacts)),
      renderResultSection("Also from the proof", renderNotes(proof, artifacts)),
    ],
  ];
}
