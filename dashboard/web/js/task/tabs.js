// The Task's tabs. The most relevant one opens whenever the Task's state changes, and the URL keeps the user's choice.

import { getArtifactUrl } from "../api.js";
import { h, renderIfChanged, renderMarkdown } from "../dom.js";
import { formatSize } from "../format.js";
import { listEvidenceDependencies, renderEvidence } from "../review/evidence.js";
import { renderFilmstrip, renderRecordings } from "./recordings.js";

/** @typedef {{name: string, dependencies: unknown, render: () => Child, showsDiff?: boolean}} Tab */

/** @param {Artifact[]} artifacts */
function renderFileList(artifacts) {
  const renderItem = (/** @type {Artifact} */ artifact) => {
    const link = h("a", { href: getArtifactUrl(artifact), target: "_blank" }, artifact.path);
    return h("li", {}, link, h("span", {}, formatSize(artifact.size)));
  };
  return h("ul", { class: "files" }, artifacts.map(renderItem));
}

/** @param {Detail} detail */
export const hasChanges = ({ status }) => status.commit !== undefined && status.commit !== status.baseCommit;

/** Whether the Task has committed work and is not changing it. @param {Detail} detail */
export const isReviewable = (detail) =>
  hasChanges(detail) && (detail.status.approval?.gate === "delivery" || detail.card.section === "ended");

/**
 * Returns the tabs that have content.
 * @param {Detail} detail @param {HTMLElement} logElement @param {HTMLElement} repeatedGateNotice @returns {Tab[]}
 */
function listTabs(detail, logElement, repeatedGateNotice) {
  const { html, status, artifacts, recordings } = detail;
  // A recording is complete only once the work has stopped, and the filmstrip is current only once the report is.
  const hasRecordings = recordings.length > 0 && (html.report !== null || status.approval !== undefined);
  const filmstrip = html.report ? artifacts.find(({ path }) => path === "filmstrip.html") : undefined;
  /** @param {string} name @param {string | null} content */
  const createMarkdownTab = (name, content) =>
    content !== null && { name, dependencies: content, render: () => renderMarkdown(content) };
  const mediaFiles = artifacts.filter(({ path }) => /\.(mp4|vtt)$/.test(path));
  const tabs = [
    createMarkdownTab("Questions", html.decisions),
    isReviewable(detail) && {
      name: "Review",
      dependencies: listEvidenceDependencies(detail),
      render: () => renderEvidence(detail, repeatedGateNotice),
      showsDiff: true,
    },
    createMarkdownTab("Plan", html.plan),
    hasChanges(detail) && { name: "Changes", dependencies: null, render: () => null, showsDiff: true },
    { name: "Activity", dependencies: null, render: () => logElement },
    hasRecordings && { name: "Video", dependencies: [recordings, mediaFiles], render: () => renderRecordings(detail) },
    filmstrip !== undefined && { name: "Filmstrip", dependencies: filmstrip, render: () => renderFilmstrip(filmstrip) },
    createMarkdownTab("Report", html.report),
    artifacts.length > 0 && { name: "Files", dependencies: artifacts, render: () => renderFileList(artifacts) },
  ];
  return tabs.filter((tab) => tab !== false);
}

/** @param {Detail} detail */
function getDefaultTab(detail) {
  const { status, html } = detail;
  if (status.approval?.gate === "plan") return "Plan";
  if (html.decisions) return "Questions";
  if (isReviewable(detail)) return "Review";
  return html.report ? "Report" : "Activity";
}

/**
 * @param {string} id @param {string} initialTabName from the URL, in lower case
 * @param {{element: HTMLElement}} log @param {{element: HTMLElement, repeatedGateNotice: HTMLElement}} diffView
 */
export function createTabs(id, initialTabName, log, diffView) {
  const tabList = h("div", { role: "tablist", "aria-label": `Task ${id}`, onkeydown: handleArrowKey });
  const element = h("div", { class: "tabs" }, tabList);
  /** @type {Map<string, HTMLElement>} */
  const panels = new Map();
  /** @type {Tab[]} */
  let tabs = [];
  let selectedName = "";
  let defaultName = "";

  /** The panel's first child has the tab's content. @param {string} name */
  function getOrCreatePanel(name) {
    const panel = panels.get(name) ?? h("div", { role: "tabpanel", "aria-label": name, "data-tab": name }, h("div"));
    if (!panels.has(name)) element.append(panel);
    panels.set(name, panel);
    return panel;
  }

  /** @param {string} name */
  function showTab(name) {
    selectedName = name;
    renderIfChanged(tabList, [selectedName, tabs.map((tab) => tab.name)], () =>
      tabs.map(({ name }) => {
        const state = { "aria-selected": `${name === selectedName}`, tabindex: name === selectedName ? 0 : -1 };
        return h("button", { id: `tab-${name}`, role: "tab", ...state, onclick: () => selectTab(name) }, name);
      }),
    );
    // The transcript is updated while it is hidden; the other tabs render when they are opened.
    for (const tab of tabs.filter((tab) => [selectedName, "Activity"].includes(tab.name))) {
      const panel = getOrCreatePanel(tab.name);
      renderIfChanged(panel.children[0], tab.dependencies, tab.render);
      if (tab.showsDiff && diffView.element.parentNode !== panel) panel.append(diffView.element);
    }
    for (const [name, panel] of panels) panel.hidden = name !== selectedName;
  }

  /** @param {string} tabName */
  function updateLocation(tabName) {
    history.replaceState(history.state, "", `#/tasks/${id}${tabName && `/${tabName.toLowerCase()}`}`);
  }

  /** @param {string} name */
  function selectTab(name) {
    updateLocation(name);
    showTab(name);
  }

  /** @param {KeyboardEvent} event */
  function handleArrowKey(event) {
    const index = tabs.findIndex(({ name }) => name === selectedName);
    const targetIndex = { ArrowLeft: index - 1, ArrowRight: (index + 1) % tabs.length, Home: 0, End: -1 }[event.key];
    if (targetIndex === undefined) return;
    event.preventDefault();
    selectTab(tabs.at(targetIndex)?.name ?? selectedName);
    document.getElementById(`tab-${selectedName}`)?.focus();
  }

  /** @param {Detail} detail */
  function update(detail) {
    tabs = listTabs(detail, log.element, diffView.repeatedGateNotice);
    const previousDefaultName = defaultName;
    defaultName = getDefaultTab(detail);
    const isFirstUpdate = previousDefaultName === "";
    const retainedTab = tabs.find(({ name }) =>
      isFirstUpdate
        ? name.toLowerCase() === initialTabName
        : name === selectedName && defaultName === previousDefaultName,
    );
    if (!retainedTab) updateLocation("");
    showTab(retainedTab?.name ?? defaultName);
  }

  return { element, update };
}
