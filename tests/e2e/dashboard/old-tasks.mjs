// Finding, clearing and reordering Tasks in a long queue.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import {
  activate,
  auditPage,
  browser,
  getByRole,
  openRoute,
  page,
  pressButton,
  pressDialogButton,
  signIn,
  waitForText,
} from "./browser.mjs";

const searchInput = page.getByRole("searchbox");
/** @param {string} id */
const hasReport = (id) => existsSync(`${process.env.EXECBRO_HOME}/reports/${id}`);
/** @param {string} heading a section's title and count */
const waitForSection = (heading) => page.locator("main h2", { hasText: new RegExp(`^${heading}$`) }).waitFor();
/** @param {number} index @param {string} title */
const waitForQueuedTask = (index, title) =>
  page.locator(".rows.queued li").nth(index).getByText(title, { exact: true }).waitFor();

await signIn();
await waitForSection("Queued55");
await getByRole("region", /^Needs you/)
  .getByText("Dependency conflict")
  .waitFor();
await pressButton("Move down: Queued 9");
await waitForQueuedTask(9, "Queued 10");
await openRoute("?section=queued&offset=50");
await pressButton("Move to the top: Queued 54");
await waitForQueuedTask(0, "Queued 49");
await openRoute("?section=queued");
await waitForQueuedTask(0, "Queued 54");

const link = getByRole("link", "Queued 30");
await link.scrollIntoViewIfNeeded();
const scrollPosition = await page.evaluate(() => scrollY);
assert.ok(scrollPosition > 1000);
await link.dispatchEvent("click");
await getByRole("heading", "Queued 30").waitFor();
await page.goBack();
await page.waitForFunction((expected) => Math.abs(scrollY - expected) < 2, scrollPosition);
await openRoute("?section=running");
await getByRole("heading", "No running tasks").waitFor();

await openRoute("");
await searchInput.fill("COUPON field");
await waitForSection("Ended2");
await getByRole("combobox", "Result").selectOption("failed");
await waitForSection("Ended1");
await page.reload();
await waitForSection("Ended1");
assert.equal(await searchInput.inputValue(), "COUPON field");
await auditPage("queue-search");
await activate(getByRole("link", "Validate the coupon"));
await getByRole("log", "Transcript").or(getByRole("tab", "Report")).first().waitFor();
await pressButton("Delete");
await waitForText("Its report stays on disk, with the transcript");
await getByRole("checkbox", "Delete its report too").check();
await pressDialogButton("Delete");
await getByRole("heading", "No tasks match").waitFor();
assert.ok(!hasReport("validate"));

await activate(getByRole("link", "Show all tasks"));
await waitForSection("Ended3");
await searchInput.fill("task/banner");
await waitForSection("Ended1");
await searchInput.fill("");
await waitForSection("Ended3");
await pressButton("Clear ended tasks");
await getByRole("heading", "Clear 1 ended task?").waitFor();
await waitForText("base: a task that has not ended depends on it");
await auditPage("queue-clear");
await pressDialogButton("Clear");
await waitForSection("Ended2");
await waitForSection("Queued55");
assert.ok(hasReport("banner"));
await browser.close();
