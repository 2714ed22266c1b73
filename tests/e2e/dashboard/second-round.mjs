// Reviewing a diff, commenting on it, and reviewing the agent's next commit and its rebase.

import assert from "node:assert/strict";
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
  signIn,
  waitForText,
} from "./browser.mjs";

const approveButton = getByRole("button", "Approve work");
/** @param {string} path */
const getFile = (path) => page.locator(".file", { has: page.locator("summary", { hasText: path }) });
/** @param {string} path */
const goToFile = (path) => activate(getByRole("navigation", "Changed files").getByRole("button", { name: path }));
const listFilePaths = () => page.locator(".file > summary code").allTextContents();

await signIn();
const isDiffRequest = (/** @type {URL} */ url) => url.pathname.endsWith("/diff");
await page.route(isDiffRequest, (route) => route.abort());
await openRoute("tasks/cart");
await waitForText("Approving needs the diff");
assert.ok(await approveButton.isDisabled());
await page.unroute(isDiffRequest);
await pressButton("Try again");

await page.evaluate(() => scrollTo(0, 0));
await assertInViewport(getByRole("region", "Verdict").getByText("Not proved"));
await page.locator(".result", { hasText: ".github/workflows/ci.yml" }).waitFor();
await page.locator(".result", { hasText: "sh check.sh" }).getByText("Passed", { exact: true }).waitFor();
await waitForText("Raises the limit.");
await waitForText("5 files at");
await auditPage("review-gate");
assert.deepEqual(await page.locator(".file:not([open]) code").allTextContents(), ["package-lock.json"]);
await goToFile("assets/logo.png");
await getFile("logo.png").getByRole("slider").fill("80");
assert.ok(
  await getFile("logo.png")
    .getByRole("img", { name: "Before" })
    .evaluate((image) => image.naturalWidth > 0),
);

await activate(getByRole("tab", "Changes"));
await goToFile("src/Cart.tsx");
const cartFile = getFile("Cart.tsx");
await cartFile.locator(".line.added mark.token-constant", { hasText: /^25$/ }).waitFor();
if (isPhone) await cartFile.locator(".line.added").first().tap();
else for (const key of ["Tab", "ArrowDown", "Enter"]) await page.keyboard.press(key);
await page.keyboard.type("Make it 20.");
await page.reload();
assert.equal(await getByRole("tab", "Changes").getAttribute("aria-selected"), "true");
await goToFile("src/Cart.tsx");
await cartFile.locator(".comment", { hasText: "Make it 20." }).waitFor();
await auditPage("review-diff");
await goToFile("package-lock.json");
await getFile("package-lock.json").getByRole("button", { name: "Show more" }).scrollIntoViewIfNeeded();
await assertInViewport(getFile("package-lock.json").locator("summary"));
await activate(getFile("package-lock.json").locator("summary"));

await pressButton("Request changes");
await page.keyboard.type("Nearly there.");
await pressDialogButton("Back");
await goToFile("src/Cart.tsx");
await pressButton("Request changes");
assert.equal(await getByRole("textbox", "What should be different?").inputValue(), "Nearly there.");
assert.ok(await page.getByRole("dialog").evaluate((dialog) => !dialog.matches(":modal")));
await auditPage("review-composer");
await pressDialogButton("Send");

await page.locator("[aria-pressed=true]", { hasText: "Since my last review" }).waitFor();
await assertInViewport(getByRole("region", "Verdict"));
assert.deepEqual(await listFilePaths(), ["src/Cart.tsx", "src/analytics.ts"]);
await goToFile("src/analytics.ts");
await getFile("analytics.ts").locator(".line.added").waitFor();
await auditPage("review-second-round");
await pressButton("All changes");
await waitForText("6 files at");
assert.equal(await page.locator(".file > summary", { hasText: "Updated" }).count(), 2);

await activate(getByRole("tab", "Activity"));
const lastEntry = getByRole("log", "Transcript").getByText("second turn");
await lastEntry.waitFor();
const entries = await page.locator(".log li").evaluateAll((items) => items.map((item) => item.className));
assert.deepEqual(entries, ["printed", "fix-round", "printed", "reply", "printed"]);
await assertInViewport(lastEntry);
await auditPage("task-activity");

process.kill(Number(process.env.CONTROLLER_PID));
await waitForText("Controller stopped");
await activate(approveButton);
await waitForText("Your approval waits for the controller.");
await page.reload();
await getByRole("button", "Withdraw your approval").waitFor();
assert.equal(await getByRole("button", "Request changes").count(), 0);
await auditPage("review-pending");
await pressButton("Withdraw your approval");
await pressButton("Request changes");
await page.keyboard.insertText("Please split the generated files into a separate commit, and keep the rest");
await pressDialogButton("Send");
const withdrawButton = getByRole("button", "Withdraw your request for changes");
await withdrawButton.waitFor();
assert.ok(await withdrawButton.evaluate((button) => button.getBoundingClientRect().right <= innerWidth));
await activate(withdrawButton);
await approveButton.waitFor();

runShell('cd "$HOME/code/shop" && echo more >>README.md && git commit -qam "Extend the README"');
await pressButton("Start one");
await waitForText("Controller running");
await activate(getByRole("tab", "Review"));
await activate(approveButton);
await waitForText("rebased onto 1 new commit of main. Apart from those commits, nothing differs");
await waitForText(/Extend the README/);
await waitForText("main gained 1 commit, so the work was rebased and checked again. Its own changes are the same.");
await auditPage("review-rebased");
await activate(approveButton);
await waitForText("The work has landed on main");
await browser.close();
