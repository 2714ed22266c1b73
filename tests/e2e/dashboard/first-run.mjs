// From an empty state directory to a first Task, and what the form offers and remembers.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import {
  activate,
  auditPage,
  browser,
  getByRole,
  openRoute,
  page,
  pressButton,
  runShell,
  signIn,
  waitForText,
} from "./browser.mjs";

const configPath = `${process.env.EXECBRO_HOME}/config.json`;
const promptInput = getByRole("textbox", "What should be done?");
const deliverySelect = getByRole("combobox", "When it is done");
/** @param {string} name */
const listOptions = (name) => getByRole("combobox", name).getByRole("option").allTextContents();
/** @param {string} name */
const getSelectedLabel = (name) => getByRole("combobox", name).evaluate((select) => select.selectedOptions[0].text);
const waitForFields = () => page.locator(".form-section:not([inert]) fieldset").first().waitFor();

await signIn();
await waitForText("Controller idle");
await getByRole("heading", "Add a repository").waitFor();
await auditPage("first-run");
const config = runShell(`cat "${configPath}"`);
writeFileSync(configPath, '{"repoRoots": "~/code"}');
await waitForText(/config\.json: repoRoots: invalid type/);
writeFileSync(configPath, JSON.stringify({ ...JSON.parse(config), repoRoots: ["~/new"], repoRoot: [] }));
await waitForText("~/new, which is not a directory");
await waitForText(/repoRoot\b/);
runShell('mkdir "$HOME/new"');
writeFileSync(configPath, JSON.stringify({ ...JSON.parse(config), repoRoots: ["~/new"] }));
await page.locator(".warning").first().waitFor({ state: "detached" });

const command = await page.locator(".snippet code").first().textContent();
assert.equal(runShell(`cd "$HOME/code/shop" && ${command}`), "repo.execbro.dev/shop created");
await waitForText("execbro service install");
await auditPage("queue-empty");
// A script replaces the default agent, which needs a model.
runShell(`execbro patch repo shop -p '{"spec": {"agent": {"command": ["sh", "-c", "cat >work.txt"]}}}'`);
runShell('cd "$HOME/code/blog" && execbro add-repo && cd ../shop && git checkout -qb release');
await openRoute("new?repo=shop");
await waitForFields();
assert.equal(await getSelectedLabel("Branch"), "release");
const branches = await listOptions("Branch");
assert.deepEqual([branches.slice(0, 2), branches.length], [["release", "main"], 12]);
assert.deepEqual(await listOptions("When it is done"), ["Keep the branch local", "Merge into the base branch"]);

// Options do not follow the draft to another repo, and a reload shows what was on screen.
await promptInput.fill("   ");
await pressButton("Queue task");
await waitForText("Write what should be done.");
await promptInput.fill("Add a footer");
await getByRole("combobox", "Agent").selectOption("codex");
await deliverySelect.selectOption("direct");
await activate(page.getByText("More options"));
await getByRole("textbox", "Model").fill("mini");
await page.reload();
await waitForFields();
assert.deepEqual(
  [await deliverySelect.inputValue(), await getByRole("textbox", "Model").inputValue()],
  ["direct", "mini"],
);
await getByRole("combobox", "Repo").selectOption("blog");
await waitForFields();
await page.reload();
await waitForFields();
const shownValues = await page.locator("form").evaluate((form) => Object.fromEntries(new FormData(form)));
const expectedValues = {
  repo: "blog",
  baseBranch: "main",
  prompt: "Add a footer",
  agent: "",
  delivery: "",
  title: "",
  model: "",
};
assert.deepEqual(shownValues, expectedValues);

await getByRole("combobox", "Repo").selectOption("shop");
await waitForFields();
await deliverySelect.selectOption("direct");
await auditPage("new-task");
runShell('git -C "$HOME/code/shop" checkout -q main');
await page.route("**/api/tasks", (route) => route.fetch().then(() => route.abort()), { times: 1 });
await pressButton("Queue task");
await waitForText("The dashboard cannot be reached.");
await pressButton("Queue task");
await waitForText("The work has landed on release");
assert.equal(runShell("execbro get tasks -o name").split("\n").length, 1);

await openRoute("new-project");
runShell('mkdir "$HOME/new/notes"');
await getByRole("textbox", "Name").fill("notes");
await pressButton("Make the folder");
await waitForText("already exists; choose another name");
await auditPage("new-project");
await getByRole("textbox", "Name").fill("Recipe Box");
await page.keyboard.press("Enter");
await waitForText("This folder has no git");
assert.equal(await getByRole("combobox", "Repo").inputValue(), "recipe-box");
assert.equal(await deliverySelect.or(getByRole("checkbox", "The finished work")).count(), 0);
await browser.close();
