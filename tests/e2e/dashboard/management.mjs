// Signing in, the queue's sections, the actions on a Task, and devices.

import assert from "node:assert/strict";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import {
  activate,
  assertInViewport,
  auditPage,
  browser,
  getByRole,
  isPhone,
  openRoute,
  page,
  pressButton,
  pressDialogButton,
  runShell,
  waitForText,
} from "./browser.mjs";

/** @param {string} section */
const getRows = (section) => getByRole("region", new RegExp(`^${section}`)).getByRole("listitem");

// As from a notification: the page opens after the sign-in.
await openRoute("tasks/markup");
await getByRole("textbox", "Sign-in link or token").fill("wrong");
await pressButton("Sign in");
await waitForText("not this dashboard's token");
await auditPage("sign-in");
const token = readFileSync(`${process.env.EXECBRO_HOME}/dashboard-token`, "utf8").trim();
await getByRole("textbox", "Sign-in link or token").fill(token);
await page.keyboard.press("Enter");
await getByRole("heading", "Allow <b> and <img> in notes").waitFor();
for (const tab of ["Review", "Report", "Activity", "Changes"]) {
  await activate(getByRole("tab", tab));
  await getByRole("tabpanel", tab).getByText("<img src=x").first().waitFor();
}
assert.equal(await page.locator("main b:not(.file-name b), .file-name b b, main img[src=x]").count(), 0);
const devtools = await page.context().newCDPSession(page);
const { errors, data } = await devtools.send("Page.getAppManifest");
assert.deepEqual([errors, JSON.parse(data).display], [[], "standalone"]);

await openRoute("");
await getRows("Needs you").nth(1).waitFor();
await getByRole("link", "courier").waitFor();
assert.deepEqual(await page.locator("main h2").allTextContents(), ["Needs you2", "Running1", "Queued2", "Ended2"]);
assert.deepEqual(await page.locator(".chips a").allTextContents(), ["All repos", "shop", "courier"]);
await getRows("Ended").filter({ hasText: "in notes" }).getByText("1 warning").waitFor();
await waitForText("typo.md:3");
await auditPage("queue");
rmSync(`${process.env.EXECBRO_HOME}/resources/typo.md`);
await pressButton("Move up: Show the time of arrival on the map");
await getRows("Queued").first().filter({ hasText: "time of arrival" }).waitFor();
await activate(getByRole("link", "courier"));
await getByRole("link", "Add a task").waitFor();
await getByRole("link", "Upgrade the maps library").waitFor();
assert.equal(await page.locator(".rows li").count(), 2);
await activate(getByRole("link", "Upgrade the maps library"));
await getByRole("img", "failed").waitFor();
const checkOutput = page.locator(".evidence .output");
await checkOutput.getByText("FAIL maps.test.ts").waitFor();
assert.ok(
  await checkOutput.evaluate(
    (output) => output.firstChild.getBoundingClientRect().bottom <= output.getBoundingClientRect().bottom + 1,
  ),
);
const logResponse = await page.request.get(await getByRole("link", "Full log").evaluate((link) => link.href));
assert.match(await logResponse.text(), /PASS 1\n.*FAIL maps/s);
await auditPage("task-failed");
await pressButton("Delete");
await pressDialogButton("Delete");
await getRows("Queued").waitFor();
assert.equal(await getByRole("link", "Upgrade the maps library").count(), 0);
await page.getByText("typo.md:3").waitFor({ state: "detached" });

await openRoute("tasks/cart");
await pressButton("Approve work");
await getByRole("button", "Approve work").waitFor({ state: "detached" });

await openRoute("tasks/prices");
await getByRole("heading", "Which currency?").waitFor();
assert.deepEqual(await page.locator(".prose li").allTextContents(), ["Euros", "Dollars", "Up", "Down"]);
assert.equal(await getByRole("cell", "formatPriceWithCurrencySymbol").evaluate((cell) => cell.offsetHeight < 40), true);
await auditPage("task-questions");
await pressButton("Answer");
await page.keyboard.type("In euros, rounded up.");
await pressDialogButton("Send");
await waitForText("You replied");

await openRoute("tasks/refresh");
await page.locator(".log li", { hasText: /^Reading 90%$/ }).waitFor();
await getByRole("button", "Suspend").hover();
const { x, y } = await getByRole("button", "Suspend").boundingBox();
const tapButtonPosition = () => (isPhone ? page.touchscreen.tap(x + 30, y + 10) : page.mouse.click(x + 30, y + 10));
// The second tap comes as soon as Resume has replaced Suspend.
await page.evaluate(() => {
  const pressResume = () => document.getElementById("do-resume")?.dispatchEvent(new MouseEvent("click", { detail: 2 }));
  window.observer = new MutationObserver(pressResume);
  window.observer.observe(document.querySelector(".actions"), { childList: true });
});
await tapButtonPosition();
await page.locator(".actions:not([aria-disabled]) #do-resume").waitFor();
assert.equal(runShell("execbro get task refresh -o 'jsonpath={.spec.suspend}'"), "true");
await page.evaluate(() => window.observer.disconnect());
await pressButton("Resume");
await getByRole("button", "Suspend").waitFor();
await pressButton("Cancel");
await pressDialogButton("Cancel task");
await getByRole("button", "Run again").waitFor();

await activate(getByRole("link", "Devices"));
await getByRole("button", "Add iPhone 17, iOS 9.3").waitFor();
await pressButton("Add iPhone 17, iOS 26.5");
await activate(getByRole("switch", /^Enabled: iphone/));
await waitForText("Disabled");
await activate(getByRole("group", "Android devices").getByRole("button").first());
await pressButton("Add browser");
await getByRole("button", "Remove browser").waitFor();
await auditPage("devices");
await page.evaluate(() => document.documentElement.style.setProperty("font-size", "200%"));
const androidRemoveButton = page.locator(".slots li", { hasText: "Android" }).getByRole("button", { name: "Remove" });
await androidRemoveButton.evaluate((button) => button.scrollIntoView({ block: "center", inline: "start" }));
assert.equal(await page.locator(".slots").evaluate((list) => list.scrollWidth - list.clientWidth), 0);
await assertInViewport(androidRemoveButton);

writeFileSync(`${process.env.LAB}/bin/xcrun.new`, "#!/bin/sh\necho 'no developer tools were found' >&2; exit 1\n", {
  mode: 0o755,
});
runShell('mv "$LAB/bin/xcrun.new" "$LAB/bin/xcrun"');
await page.reload();
await waitForText(/Cannot list iOS devices.*no developer tools/s);
await page.route("**/discovered?platform=ios", () => {});
await page.reload();
await pressButton("Remove browser");
await pressDialogButton("Remove");
await getByRole("button", "Add browser").waitFor();
await waitForText("Looking for iOS devices");

await openRoute("?repo=nothing");
await waitForText("No tasks on nothing");
await pressButton("Sign out");
await getByRole("heading", "Sign in to execbro").waitFor();
await browser.close();
