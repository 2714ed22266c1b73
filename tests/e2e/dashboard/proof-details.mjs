// Every kind of result that a proof can have, from a prepared proof.json.

import assert from "node:assert/strict";
import {
  activate,
  auditPage,
  browser,
  getByRole,
  openRoute,
  page,
  pressButton,
  signIn,
  waitForText,
} from "./browser.mjs";

/** @param {string} title */
const getResult = (title) => page.locator(".result", { has: page.locator(".result-title", { hasText: title }) });

await signIn();
await openRoute("tasks/cart");
await getByRole("heading", "The proof failed").waitFor();
await waitForText("It executed 1 of 2 changed lines");
await waitForText("TypeError: <b>topics</b> is undefined");
await auditPage("proof-regression");

const flow = getResult("limit-notice");
assert.match(
  await flow.getByRole("listitem").nth(1).innerText(),
  /expect 25 items\s+Before, it fails here: not on screen/,
);
const slider = flow.getByRole("slider");
await slider.press("Home");
assert.match(await flow.locator(".slider-before").evaluate((image) => getComputedStyle(image).clipPath), /100%/);
await auditPage("proof-flow");
await pressButton("Difference");
await flow.getByRole("img", { name: "Difference: limit-notice" }).waitFor();

const labels = await page.locator(".result-heading .badge").allTextContents();
const expectedLabels = [
  "Regression",
  "Shows the change",
  "Already failing",
  "Changed",
  "Unchanged",
  "Exception",
  "Withdrawn",
];
assert.deepEqual(labels.slice(0, expectedLabels.length), expectedLabels);
await activate(getResult("/orders").locator("summary"));
await waitForText("Each child needs a key");
await auditPage("proof-routes");

await page.locator(".file").scrollIntoViewIfNeeded();
await page.locator(".line").first().waitFor();
assert.deepEqual(await page.locator(".line.unexecuted code").allTextContents(), [
  "export const onFull = () => alert();",
]);
await getByRole("img", "Not executed by the proof").scrollIntoViewIfNeeded();
await auditPage("proof-coverage");
await browser.close();
