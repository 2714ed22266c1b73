// The form for a new Task. It offers only what can work in the selected repo, and submits what it shows.

import { callApi, formatQuery, generateId, getRepoPath, hasStatus } from "./api.js";
import {
  createCheckbox,
  createField,
  createForm,
  createOptions,
  renderError,
  renderRetry,
  showToast,
} from "./controls.js";
import { h, setChildren } from "./dom.js";
import { DELIVERY_LABELS, PLATFORM_LABELS, renderInlineCode } from "./format.js";
import { readStoredValue, writeStoredValue } from "./storage.js";

/** @type {Record<string, string>} */
const AGENT_LABELS = {
  claude: "Claude Code",
  codex: "Codex",
  qwen: "Qwen Code",
  gemini: "Gemini CLI",
  copilot: "Copilot CLI",
  command: "Command",
};
/** The draft survives a visit to another page, and a phone that unloads the tab. */
const DRAFT_KEY = "execbro-task-draft";
/** The only fields that carry over to another repo. */
const SHARED_FIELDS = ["prompt", "review", "devices"];
const MAX_TASK_BRANCHES = 10;

/** @typedef {{entries: string[][], idempotencyKey: string}} Draft */

/** @param {string} legend @param {Child[]} children */
const createFieldset = (legend, ...children) => h("fieldset", {}, h("legend", {}, legend), children);

/** An empty field is omitted, so that the Repo's default applies. @param {FormData} values */
function buildRequestBody(values) {
  const getText = (/** @type {string} */ name) => String(values.get(name) ?? "").trim() || undefined;
  const agent = { type: getText("agent"), model: getText("model") };
  const textFields = ["repo", "prompt", "title", "baseBranch", "delivery", "verify"];
  return {
    ...Object.fromEntries(textFields.map((name) => [name, getText(name)])),
    ...Object.fromEntries(["parallel", "forceRebuild", "forceDevice"].map((name) => [name, values.has(name)])),
    agent: agent.type || agent.model ? agent : undefined,
    devices: values.getAll("devices"),
    review: values.getAll("review"),
  };
}

/** A value that the control no longer offers is dropped. @param {Element} container @param {string[][]} entries */
function restoreValues(container, entries) {
  const savedValues = new URLSearchParams(entries);
  for (const control of /** @type {NodeListOf<HTMLInputElement>} */ (container.querySelectorAll("[name]"))) {
    const values = savedValues.getAll(control.name);
    if (control.type === "checkbox") control.checked ||= values.includes(control.value);
    else if (control instanceof HTMLSelectElement) {
      for (const option of control.options) if (values.includes(option.value)) option.selected = true;
    } else if (values.length) control.value = values[0];
  }
}

/** @param {BranchList} branchList @param {string | null} draftBranch */
function createBranchOptions({ branches, taskBranches, baseBranch }, draftBranch) {
  const toOptions = (/** @type {string[]} */ names) =>
    createOptions(names.filter((name) => name !== baseBranch).map((name) => [name, name]));
  const taskBranchSet = new Set(taskBranches);
  const recentTaskOptions = toOptions(
    taskBranches.filter((name, index) => index < MAX_TASK_BRANCHES || name === draftBranch),
  );
  return [
    createOptions([[baseBranch ?? "", baseBranch ?? "The default branch"]]),
    toOptions(branches.filter((name) => !taskBranchSet.has(name))),
    recentTaskOptions.length > 0 && h("optgroup", { label: "Recent tasks" }, recentTaskOptions),
  ];
}

/**
 * The Repo's default is first, with an empty value.
 * @param {Record<string, string>} labels @param {string} defaultValue @param {string[]} availableValues
 */
function createOptionsWithDefault(labels, defaultValue, availableValues) {
  const values = availableValues.toSorted((a, b) => Number(b === defaultValue) - Number(a === defaultValue));
  return createOptions(values.map((value) => [value === defaultValue ? "" : value, labels[value] ?? value]));
}

/** @param {DeliveryOption[]} deliveries */
export const listAvailableDeliveries = (deliveries) =>
  deliveries.filter(({ error }) => !error).map(({ delivery }) => delivery);

/** Explains the first delivery that is not offered. @param {DeliveryOption[]} deliveries */
export function renderDeliveryHint(deliveries) {
  const unavailable = deliveries.find(({ error }) => error);
  const label = unavailable && DELIVERY_LABELS[unavailable.delivery].toLowerCase();
  return unavailable && renderInlineCode(`Cannot ${label}: ${unavailable.error}`);
}

/** @param {Repo} repo @param {string[]} platforms @param {RepoOptions} options @returns {Child} */
function renderRepoFields(repo, platforms, { inPlace, deliveries, agents }) {
  /** @param {string} value @param {string} label */
  const createGateCheckbox = (value, label) => {
    const isRequired = repo.review.includes(value);
    return createCheckbox(label, { name: "review", value, checked: isRequired, disabled: isRequired });
  };
  const gates = [
    createGateCheckbox("plan", "The plan"),
    !inPlace && createGateCheckbox("delivery", "The finished work"),
  ];
  const devices = platforms.map((value) => createCheckbox(PLATFORM_LABELS[value], { name: "devices", value }));
  const deviceHint = platforms.length
    ? "Where the work is proved. With none selected, the repo's default device."
    : ["Nothing can be proved until you ", h("a", { href: "#/devices" }, "add a device"), "."];

  const availableAgents = [...new Set(repo.hasOwnAgent ? [repo.agent, ...agents] : agents)];
  const agentOptions = createOptionsWithDefault(
    AGENT_LABELS,
    repo.agent,
    availableAgents.length ? availableAgents : [repo.agent],
  );
  const agentHint =
    availableAgents.length === 0 &&
    renderInlineCode("No agent is installed, so the task will wait. `execbro doctor` says what is missing.");
  const deliveryOptions = createOptionsWithDefault(
    DELIVERY_LABELS,
    repo.delivery ?? "branch",
    listAvailableDeliveries(deliveries),
  );
  const deliveryField = inPlace
    ? h("small", {}, "This folder has no git, so the task edits it in place.")
    : createField(
        "When it is done",
        h("select", { name: "delivery" }, deliveryOptions),
        renderDeliveryHint(deliveries),
      );

  const advancedFields = [
    createField("Title", h("input", { name: "title", placeholder: "The prompt's first line" })),
    createField("Model", h("input", { name: "model", placeholder: "The agent's default", autocapitalize: "off" })),
    platforms.length > 0 && [
      createCheckbox("Fail unless it is proved on a device", { name: "verify", value: "required" }),
      createCheckbox("Hold devices alongside other parallel tasks", { name: "parallel" }),
    ],
    platforms.some((platform) => platform !== "web") && [
      createCheckbox("Build the native app even if it is cached", { name: "forceRebuild" }),
      createCheckbox("Take a device even if a person is using it", { name: "forceDevice" }),
    ],
  ];
  return [
    createFieldset("Devices", h("div", { class: "choices" }, devices), h("small", {}, deviceHint)),
    createFieldset("Wait for my approval of", h("div", { class: "choices" }, gates)),
    h(
      "div",
      { class: "pair roomy" },
      createField("Agent", h("select", { name: "agent" }, agentOptions), agentHint),
      deliveryField,
    ),
    h("details", { class: "more" }, h("summary", {}, "More options"), advancedFields),
  ];
}

/** @param {Repo[]} repos @param {string[]} platforms @param {string | null} requestedRepo */
export function createTaskForm(repos, platforms, requestedRepo) {
  /** @type {Draft} */
  const draft = readStoredValue(sessionStorage, DRAFT_KEY) ?? { entries: [], idempotencyKey: generateId() };
  const getDraftValue = (/** @type {string} */ name) => new URLSearchParams(draft.entries).get(name);
  const repoSelect = h("select", { name: "repo" }, createOptions(repos.map(({ name }) => [name, name])));
  const branchSelect = h("select", { name: "baseBranch" });
  const branchField = createField("Branch", branchSelect);
  const placeholder = "Add pull-to-refresh to the orders screen.";
  const promptInput = h("textarea", { name: "prompt", required: true, rows: 6, placeholder });
  const repoError = h("p", { class: "error-message" });
  const repoFields = h("div", { class: "form-section" });
  /** Resolves to whether the fields are those of the selected repo. */
  let fieldsLoaded = Promise.resolve(false);
  let loadCount = 0;
  let isLoading = false;

  /** While the repo's fields load, the draft keeps their values. */
  function saveDraft() {
    const entries = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
    const isCurrent = (/** @type {string[]} */ [name]) => !isLoading || ["repo", "prompt"].includes(name);
    draft.entries = [...entries.filter(isCurrent), ...draft.entries.filter((entry) => !isCurrent(entry))];
    writeStoredValue(sessionStorage, DRAFT_KEY, draft);
  }

  async function loadRepoFields() {
    const repo = repos[repoSelect.selectedIndex];
    const loadIndex = ++loadCount;
    if (getDraftValue("repo") !== repo.name) {
      draft.entries = draft.entries.filter(([name]) => SHARED_FIELDS.includes(name));
      setChildren(branchSelect);
    }
    isLoading = true;
    repoFields.inert = true;
    saveDraft();
    setChildren(repoError, repo.problem && renderError(repo.problem));
    const draftBranch = getDraftValue("baseBranch");
    try {
      /** @type {[BranchList, RepoOptions]} */
      const [branchList, options] = await Promise.all([
        callApi(getRepoPath(repo.name, "branches")),
        callApi(getRepoPath(repo.name, `options${formatQuery({ baseBranch: draftBranch })}`)),
      ]);
      if (loadIndex !== loadCount) return false;
      branchField.hidden = options.inPlace;
      setChildren(branchSelect, createBranchOptions(branchList, draftBranch));
      setChildren(repoFields, renderRepoFields(repo, platforms, options));
    } catch (error) {
      if (loadIndex === loadCount) setChildren(repoFields, renderRetry(error, reloadFields));
      return false;
    } finally {
      if (loadIndex === loadCount) repoFields.inert = false;
    }
    restoreValues(branchField, draft.entries);
    restoreValues(repoFields, draft.entries);
    // No restored value stays out of sight.
    const advancedSection = /** @type {HTMLDetailsElement} */ (repoFields.querySelector(".more"));
    const hasValue = (/** @type {HTMLInputElement} */ input) =>
      input.type === "checkbox" ? input.checked : input.value;
    advancedSection.open = [...advancedSection.querySelectorAll("input")].some(hasValue);
    isLoading = false;
    saveDraft();
    return true;
  }

  function reloadFields() {
    fieldsLoaded = loadRepoFields();
  }

  async function submitTask() {
    if (!promptInput.value.trim()) throw new Error("Write what should be done.");
    if (!(await fieldsLoaded)) throw new Error("The repo's options are not loaded.");
    const body = buildRequestBody(new FormData(form));
    const { id, warning } = await callApi("tasks", "POST", body, draft.idempotencyKey).catch((error) => {
      if (!hasStatus(error, 422)) throw error;
      draft.idempotencyKey = generateId();
      saveDraft();
      throw new Error(`${error.message}. Press Queue task again to queue this one too.`);
    });
    writeStoredValue(sessionStorage, DRAFT_KEY, null);
    if (warning) showToast(renderError(warning), "bad");
    location.hash = `#/tasks/${id}`;
  }

  const fields = [
    h("div", { class: "pair" }, createField("Repo", repoSelect), branchField),
    repoError,
    createField("What should be done?", promptInput),
    repoFields,
  ];
  const form = createForm(fields, h("button", { class: "primary" }, "Queue task"), submitTask);
  const initialRepo = [requestedRepo, getDraftValue("repo")].find((name) => repos.some((repo) => repo.name === name));
  if (initialRepo) repoSelect.value = initialRepo;
  promptInput.value = getDraftValue("prompt") ?? "";
  // From here on the draft has the repo, and the query would override a later selection on reload.
  if (requestedRepo) history.replaceState(history.state, "", "#/new");
  form.addEventListener("input", ({ target }) => {
    if (target === branchSelect) {
      draft.entries = [...draft.entries.filter(([name]) => name !== "baseBranch"), ["baseBranch", branchSelect.value]];
    }
    if (target === repoSelect || target === branchSelect) reloadFields();
    else saveDraft();
  });
  reloadFields();
  return form;
}
