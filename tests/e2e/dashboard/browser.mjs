// Chromium for the scripts in this directory, whose arguments are a sign-in link and the name of a screen size.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { createRequire } from "node:module";

const require = createRequire(process.env.TOOLS);
const VIEWPORTS = { phone: { width: 390, height: 844 }, desktop: { width: 1280, height: 800 } };
const DEFAULT_TIMEOUT_MS = 600_000;
const { EXECBRO_TEST_SCREENSHOTS: screenshotDirectory, EXECBRO_TEST_WEB_DIRECTORY: webDirectory } = process.env;

export const [signInLink, screenName] = process.argv.slice(2);
export const isPhone = screenName === "phone";
export const [baseUrl] = signInLink.split("#");
export const browser = await require("playwright-core").chromium.launch({ executablePath: process.env.BROWSER });
export const page = await browser.newPage({
  viewport: VIEWPORTS[screenName],
  hasTouch: isPhone,
  isMobile: isPhone,
  deviceScaleFactor: screenshotDirectory && isPhone ? 2 : 1,
});
page.setDefaultTimeout(Number(process.env.EXECBRO_TEST_BROWSER_TIMEOUT_MS ?? DEFAULT_TIMEOUT_MS));
if (webDirectory) {
  await page.route(/\/(js|css)\/[^?]*\.(js|css)$/, (route) =>
    route.fulfill({ path: webDirectory + new URL(route.request().url()).pathname }),
  );
}

/** @type {string[]} */
const pageErrors = [];
page.on("pageerror", (error) => pageErrors.push(error.message));
page.on("console", (message) => /Content Security Policy/.test(message.text()) && pageErrors.push(message.text()));
process.on("uncaughtException", async (error) => {
  const text = await page.locator("body").innerText({ timeout: 5000 }).catch(String);
  console.error(`The page shows:\n${text.slice(0, 2500)}\nIts errors: ${pageErrors}\n`, error);
  process.exit(1);
});

/** @param {string} role @param {string | RegExp} name */
export const getByRole = (role, name) => page.getByRole(role, { name, exact: true });

/** @param {string | RegExp} text */
export const waitForText = (text) => page.getByText(text).filter({ visible: true }).first().waitFor();

/** @param {string} route */
export const openRoute = (route) => page.goto(`${baseUrl}#/${route}`);

/** @param {string} script */
export const runShell = (script) => execSync(script, { encoding: "utf8" }).trim();

export async function signIn() {
  await page.goto(signInLink);
  await getByRole("heading", "Queue").waitFor();
}

/** Taps `control` on a phone, and uses the keyboard on a desktop. @param {import("playwright-core").Locator} control */
export async function activate(control) {
  if (isPhone) return control.tap();
  await control.and(page.locator(":not(:disabled)")).press("Enter");
}

/** @param {string | RegExp} name */
export const pressButton = (name) => activate(getByRole("button", name));

/** @param {string} name */
export const pressDialogButton = (name) =>
  activate(page.getByRole("dialog").getByRole("button", { name, exact: true }));

/** @param {import("playwright-core").Locator} locator */
export async function assertInViewport(locator) {
  const { x, y, width, height } = await locator.boundingBox();
  const viewport = page.viewportSize();
  assert.ok(
    x >= 0 && y >= 0 && x + width <= viewport.width && y + height <= viewport.height,
    `${locator} at ${x},${y}`,
  );
}

/** @param {string} name */
async function saveScreenshots(name) {
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${screenshotDirectory}/${name}-${screenName}-${colorScheme}.png` });
  }
}

/** The page must fit the screen, pass axe-core and have thrown nothing. The phone is dark. @param {string} name */
export async function auditPage(name) {
  await page.locator("[aria-busy], [aria-disabled]").first().waitFor({ state: "detached" });
  if (screenshotDirectory) await saveScreenshots(name);
  await page.emulateMedia({ colorScheme: isPhone ? "dark" : "light" });
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(require("axe-core").source);
  const { width, violations } = await page.evaluate(async () => {
    // A screen recording has no sound to caption, and the filmstrip's frame runs no script.
    const options = {
      runOnly: ["wcag2a", "wcag2aa"],
      iframes: false,
      preload: false,
      resultTypes: ["violations"],
      rules: { "video-caption": { enabled: false } },
    };
    const { violations } = await window.axe.run(options);
    const descriptions = violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`));
    return { width: document.documentElement.scrollWidth, violations: descriptions };
  });
  assert.deepEqual(
    { name, width, violations, pageErrors },
    { name, width: VIEWPORTS[screenName].width, violations: [], pageErrors: [] },
  );
}
