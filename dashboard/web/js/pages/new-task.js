import { callApi } from "../api.js";
import { h, renderIfChanged } from "../dom.js";
import { serializeCalls } from "../events.js";
import { renderConfigErrors, renderRepoInstructions } from "../setup.js";
import { createTaskForm } from "../task-form.js";

/** @param {URLSearchParams} query @returns {Page} */
export function createNewTaskPage(query) {
  const errors = h("div");
  const body = h("div");
  const loadForm = serializeCalls(async () => {
    /** @type {[RepoList, {slots: Slot[]}]} */
    const [repoList, { slots }] = await Promise.all([callApi("repos"), callApi("devices")]);
    const { repos } = repoList;
    const platforms = [...new Set(slots.filter(({ enabled }) => enabled).map(({ platform }) => platform))];
    renderIfChanged(errors, repoList.configErrors, () => renderConfigErrors(repoList));
    // A new form restores the values of the previous one from the draft.
    renderIfChanged(body, [repos.map(({ name }) => name), platforms], () => {
      if (repos.length === 0) return renderRepoInstructions(repoList);
      const form = createTaskForm(repos, platforms, query.get("repo"));
      query.delete("repo");
      return form;
    });
  });
  const projectLink = h("a", { class: "button", href: "#/new-project" }, "New project");
  const heading = h("div", { class: "heading" }, h("h1", {}, "New task"), projectLink);
  return {
    view: h("div", { class: "column narrow" }, heading, errors, body),
    eventHandlers: { repo: loadForm, config: loadForm, deviceslot: loadForm },
  };
}
