import { callApi, formatQuery } from "../api.js";
import {
  createButton,
  createButtonGroup,
  createOptions,
  renderEmptyState,
  renderError,
  renderWarning,
  showToast,
} from "../controls.js";
import { createIcon, h, renderIfChanged } from "../dom.js";
import { serializeCalls } from "../events.js";
import { renderMoveButtons, renderQueueRow } from "../queue-row.js";
import { renderRepoInstructions } from "../setup.js";
import { confirmClearing } from "../task/deletion.js";

/** @type {Record<string, string>} */
const SECTION_TITLES = { attention: "Needs you", running: "Running", queued: "Queued", ended: "Ended" };
/** @type {Record<string, string>} */
const EMPTY_SECTION_TITLES = {
  attention: "No task needs you",
  running: "No running tasks",
  queued: "No queued tasks",
  ended: "No ended tasks",
};
const RESULT_CHOICES = [
  ["", "Any result"],
  ["succeeded", "Succeeded"],
  ["verified", "Verified"],
  ["unverified", "Not verified"],
  ["failed", "Failed"],
  ["cancelled", "Cancelled"],
];
const OVERVIEW_PAGE_SIZE = 10;
const SECTION_PAGE_SIZE = 50;

/** The URL fragment of the queue as it was last shown, with its filters. */
let lastQueueHash = "#/";
export const getLastQueueHash = () => lastQueueHash;

/** @param {Repo[]} repos @param {string | undefined} selectedRepo @param {(repo?: string) => string} formatHash */
function renderRepoFilter(repos, selectedRepo, formatHash) {
  /** @param {string | undefined} repo @param {Child[]} label */
  const renderChip = (repo, ...label) =>
    h("a", { href: formatHash(repo), "aria-current": repo === selectedRepo && "true" }, label);
  const chips = repos.map(({ name, featured }) => renderChip(name, featured && createIcon("star"), name));
  return (
    repos.length > 1 && h("nav", { class: "chips", "aria-label": "Repos" }, renderChip(undefined, "All repos"), chips)
  );
}

/** @param {URLSearchParams} query @returns {Page} */
export function createQueuePage(query) {
  const getParameter = (/** @type {string} */ name) => query.get(name) || undefined;
  const result = RESULT_CHOICES.find(([value]) => value === getParameter("result"))?.[0];
  const filter = { repo: getParameter("repo"), q: getParameter("q"), result };
  const selectedSection = Object.keys(SECTION_TITLES).find((name) => name === query.get("section"));
  let offset = selectedSection ? Math.max(0, Number.parseInt(query.get("offset") ?? "", 10) || 0) : 0;
  /** @type {RepoList | undefined} */
  let repoList;
  /** @type {{sections: SectionPage[], problems: string[]} | undefined} */
  let queue;

  /** @param {Parameters<typeof formatQuery>[0]} overrides */
  const formatHash = (overrides) => `#/${formatQuery({ ...filter, ...overrides })}`;
  const diagnostics = h("div");
  const repoFilter = h("div");
  const lists = createButtonGroup("task-lists", "Tasks");
  const searchInput = h("input", {
    type: "search",
    value: filter.q,
    placeholder: "Search tasks",
    "aria-label": "Search titles, prompts and branches",
    autocapitalize: "off",
  });
  const resultSelect = h("select", { "aria-label": "Result" }, createOptions(RESULT_CHOICES));
  resultSelect.value = filter.result ?? "";
  const searchBar = h(
    "search",
    { hidden: true, oninput: applyFilter },
    createIcon("search"),
    searchInput,
    resultSelect,
  );

  function updateLocation() {
    lastQueueHash = formatHash({ section: selectedSection, offset });
    history.replaceState(history.state, "", lastQueueHash);
  }

  function applyFilter() {
    filter.q = searchInput.value.trim() || undefined;
    filter.result = resultSelect.value || undefined;
    offset = 0;
    updateLocation();
    loadTasks().catch((error) => showToast(renderError(error), "bad"));
  }

  /** @param {SectionPage} page */
  function renderPagination({ section, next }) {
    /** @param {number} offset @param {string} label */
    const renderLink = (offset, label) => h("a", { class: "button", href: formatHash({ section, offset }) }, label);
    const previousLink = offset > 0 && renderLink(Math.max(0, offset - SECTION_PAGE_SIZE), "Previous");
    const links = selectedSection
      ? [previousLink, next && renderLink(offset + SECTION_PAGE_SIZE, "Next")]
      : next && renderLink(0, "Show all");
    return h("div", { class: "buttons pagination" }, links);
  }

  /** Tasks that end after the list was shown are not cleared. @param {SectionPage} page */
  function createClearButton({ tasks }) {
    const newestEndTime = (offset === 0 && tasks[0]?.since) || new Date().toISOString();
    const clearTasks = () => confirmClearing(filter, newestEndTime, loadTasks);
    return createButton({ id: "clear-ended", class: "small", "aria-label": "Clear ended tasks" }, clearTasks, "Clear…");
  }

  /** @param {SectionPage} page */
  function renderSection(page) {
    const { section, total, tasks } = page;
    const canMove = section === "queued" && total > 1;
    const rows = tasks.map((card, index) => renderQueueRow(card, canMove && renderMoveButtons(page, index, loadTasks)));
    const heading = h(
      "h2",
      { id: section },
      SECTION_TITLES[section],
      h("span", { class: "count" }, total.toLocaleString()),
    );
    return h(
      "section",
      { "aria-labelledby": section },
      h("div", { class: "section-heading" }, heading, section === "ended" && createClearButton(page)),
      h("ul", { class: `rows ${section}` }, rows),
      renderPagination(page),
    );
  }

  /** @param {RepoList} repoList */
  function renderNoTasks(repoList) {
    if (filter.q || filter.result) {
      const resetLink = h("a", { href: formatHash({ q: null, result: null }) }, "Show all tasks");
      return renderEmptyState("No tasks match", resetLink);
    }
    if (selectedSection) {
      return renderEmptyState(
        EMPTY_SECTION_TITLES[selectedSection],
        h("a", { href: formatHash({}) }, "Show the whole queue"),
      );
    }
    if (repoList.repos.length === 0) return renderRepoInstructions(repoList);
    return renderEmptyState(
      filter.repo ? `No tasks on ${filter.repo}` : "Nothing in the queue",
      h("p", {}, "Write down a task, walk away, and come back to a branch that was proved on the running app."),
      h(
        "a",
        { class: "button primary", href: `#/new${formatQuery({ repo: filter.repo })}` },
        createIcon("plus"),
        "Write a task",
      ),
      h(
        "small",
        {},
        "Queueing a task starts a controller. ",
        h("code", {}, "execbro service install"),
        " keeps one running.",
      ),
    );
  }

  function renderQueue() {
    if (!queue || !repoList || !lists.isConnected) return;
    const { sections, problems } = queue;
    const currentRepoList = repoList;
    const isFiltered = Boolean(filter.q || filter.result);
    const visibleSections = sections.filter(
      ({ section, total }) => total > 0 && section === (selectedSection ?? section),
    );
    const registeredRepos = repoList.repos.filter(({ registered }) => registered);
    if (!isFiltered) document.title = sections[0].total ? `(${sections[0].total}) execbro` : "execbro";
    if (isFiltered || sections.some(({ total }) => total > 0)) searchBar.hidden = false;
    renderIfChanged(diagnostics, problems, () => problems.map(renderWarning));
    renderIfChanged(repoFilter, [registeredRepos, filter], () =>
      renderRepoFilter(registeredRepos, filter.repo, (repo) => formatHash({ repo })),
    );
    renderIfChanged(lists, [visibleSections, filter, repoList.repos.length > 0], () =>
      visibleSections.length ? visibleSections.map(renderSection) : renderNoTasks(currentRepoList),
    );
  }

  const loadTasks = serializeCalls(async () => {
    const limit = selectedSection ? SECTION_PAGE_SIZE : OVERVIEW_PAGE_SIZE;
    const fetchPage = () => callApi(`queue${formatQuery({ ...filter, offset, limit })}`);
    queue = await fetchPage();
    const total = queue?.sections.find(({ section }) => section === selectedSection)?.total ?? 0;
    if (offset > 0 && offset >= total && lists.isConnected) {
      offset = Math.max(0, Math.floor((total - 1) / limit) * limit);
      updateLocation();
      queue = await fetchPage();
    }
    renderQueue();
  });

  const loadRepos = serializeCalls(async () => {
    repoList = await callApi("repos");
    renderQueue();
  });

  lastQueueHash = formatHash({ section: selectedSection, offset });
  const addLink =
    filter.repo &&
    h("a", { class: "button", href: `#/new${formatQuery({ repo: filter.repo })}` }, createIcon("plus"), "Add a task");
  const heading = h("div", { class: "heading" }, h("h1", {}, "Queue"), addLink);
  return {
    view: h("div", { class: "column" }, heading, diagnostics, searchBar, repoFilter, lists),
    eventHandlers: { task: loadTasks, problems: loadTasks, repo: loadRepos, config: loadRepos },
  };
}
