import { callApi } from "../api.js";
import { createField, createForm, createOptions, renderEmptyState } from "../controls.js";
import { h, renderIfChanged } from "../dom.js";
import { renderConfigErrors, renderRootsInstructions } from "../setup.js";

/** @param {FormData} values */
async function createProject(values) {
  const requestedName = String(values.get("name")).trim().toLowerCase().replace(/\s+/g, "-");
  const { name } = await callApi("repos", "POST", { name: requestedName, root: Number(values.get("root")) });
  location.hash = `#/new?repo=${name}`;
}

/** @param {string[]} roots */
function createProjectForm(roots) {
  const nameInput = h("input", { name: "name", required: true, autocapitalize: "off", placeholder: "recipe-box" });
  const rootSelect = h("select", { name: "root" }, createOptions(roots.map((path, index) => [String(index), path])));
  const fields = [
    createField("Name", nameInput, "Letters and digits. Spaces become hyphens."),
    createField("Inside", rootSelect, "The folder starts empty and without git, so tasks work in it in place."),
  ];
  return createForm(fields, h("button", { class: "primary" }, "Make the folder"), createProject);
}

/** @returns {Page} */
export function createNewProjectPage() {
  const errors = h("div");
  const body = h("div");
  async function loadRoots() {
    /** @type {RepoList} */
    const repoList = await callApi("repos");
    const { roots } = repoList;
    renderIfChanged(errors, repoList.configErrors, () => renderConfigErrors(repoList));
    renderIfChanged(body, roots, () =>
      roots.length
        ? createProjectForm(roots)
        : renderEmptyState("Choose a directory for new projects", renderRootsInstructions(repoList)),
    );
  }
  const heading = h("div", { class: "heading" }, h("h1", {}, "New project"));
  return { view: h("div", { class: "column narrow" }, heading, errors, body), eventHandlers: { config: loadRoots } };
}
