// The instructions for a state directory that has no repo yet.

import { createButton, renderEmptyState, renderWarning, showToast } from "./controls.js";
import { h } from "./dom.js";

/** @param {string} text */
function renderSnippet(text) {
  const copyText = () => navigator.clipboard.writeText(text).then(() => showToast("Copied."));
  // The clipboard is unavailable over plain HTTP.
  const copyButton = isSecureContext && createButton({ "aria-label": `Copy ${text}` }, copyText, "Copy");
  return h("div", { class: "snippet" }, h("code", {}, text), copyButton);
}

/** @param {RepoList} repoList */
export const renderRootsInstructions = ({ configPath }) => [
  h("p", {}, "Set ", h("code", {}, "repoRoots"), " in ", h("code", {}, configPath), ":"),
  renderSnippet('{"repoRoots": ["~/code"]}'),
];

/** @param {RepoList} repoList */
export const renderConfigErrors = ({ configErrors }) => configErrors.map(renderWarning);

/** @param {RepoList} repoList */
export function renderRepoInstructions(repoList) {
  const { addCommand } = repoList;
  if (!addCommand) {
    const command = h("code", {}, "execbro apply -f repo.yaml");
    return renderEmptyState("Add a repository", h("p", {}, "Apply a Repo that has a url to the fleet, with ", command));
  }
  return renderEmptyState(
    "Add a repository",
    h("p", {}, "Run this in your app's checkout, on the machine that serves this page:"),
    renderSnippet(addCommand),
    h("p", {}, "This page updates as soon as you have."),
    h("details", {}, h("summary", {}, "Or offer every checkout in a directory"), renderRootsInstructions(repoList)),
  );
}
