// One Task from the form to its proof and its video, with no reload.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import {
  activate,
  assertInViewport,
  auditPage,
  browser,
  getByRole,
  isPhone,
  page,
  pressButton,
  signIn,
  waitForText,
} from "./browser.mjs";

await signIn();
await waitForText("Controller running");
assert.ok(!page.url().includes("sign-in"));
await activate(getByRole("link", "New task"));
await getByRole("textbox", "What should be done?").fill("Repaint the header in rust red");
await getByRole("checkbox", "The plan").check();
await getByRole("checkbox", "The finished work").check();
await getByRole("checkbox", "Web").check();
await activate(getByRole("link", "Devices"));
await getByRole("heading", "Devices").first().waitFor();
await activate(getByRole("link", "New task"));
assert.ok(await getByRole("checkbox", "The plan").isChecked());
await pressButton("Queue task");

await getByRole("tabpanel", "Plan").getByRole("listitem").filter({ hasText: "Change accent to #b4441f." }).waitFor();
await waitForText("No <View> changes");
await auditPage("task-plan");
await pressButton("Approve plan");

await getByRole("log", "Transcript").getByText("marks/watched").waitFor();
await page.waitForFunction(() => document.querySelector(".screen:not([hidden]) img")?.naturalWidth > 0);
await assertInViewport(page.getByText("marks/watched"));
await auditPage("task-running");
writeFileSync(`${process.env.LAB}/marks/watched-${page.url().split("/").pop()}`, "");

await assertInViewport(getByRole("region", "Verdict").getByRole("heading", { name: "Verified" }));
await page.waitForFunction(() => document.querySelector(".slider-before")?.naturalWidth > 0);
await auditPage("review-proof");
const flow = page.locator("details.result", { hasText: "Shows the change" });
await flow.evaluate((element) => element.closest("section").scrollIntoView());
assert.equal(await flow.getByRole("listitem").count(), 2);
await auditPage("review-flow");
await page.locator(".diff").evaluate((element) => element.scrollIntoView());
await activate(page.locator(".line.added", { hasText: "#b4441f" }).getByRole("button"));
await page.keyboard.type("Is there enough contrast with the white title?");
await pressButton("Save comment");
await auditPage("review-comment");
await pressButton("Approve work");
await waitForText("You have 1 unsent comment");
await pressButton("Approve");

await getByRole("button", "Run again").waitFor();
await activate(getByRole("tab", "Report"));
await page.waitForFunction(() => document.querySelector("[data-tab=Report] img")?.naturalWidth > 0);
await auditPage("task-report");

await (isPhone ? getByRole("tab", "Filmstrip").tap() : page.keyboard.press("ArrowLeft"));
await page
  .frameLocator(".filmstrip")
  .getByRole("img", { name: /^Screenshot 2 of/ })
  .waitFor();
await auditPage("task-filmstrip");

await activate(getByRole("tab", "Video"));
assert.match(await page.locator(".recording").first().innerText(), /The proof of the current commit\s+Passed/);
const recording = page.locator(".recording", { hasText: "session-" }).first();
const video = await recording.locator("video").elementHandle();
await video.evaluate((video) => video.addEventListener("seeking", () => video.setAttribute("data-has-seeked", "yes")));
await activate(recording.getByRole("button", { name: /screenshot/ }));
await page.waitForFunction(
  (video) => video.dataset.hasSeeked && video.videoWidth > 0 && video.played.length > 0,
  video,
);
await auditPage("task-video");
await browser.close();
