// `node flow.mjs BROWSER PORT` starts Metro in the current directory, plays one flow in Playwright, and stops Metro.

import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { setTimeout } from "node:timers/promises";

const [executablePath, port] = process.argv.slice(2);
const url = `http://localhost:${port}/`;
const metro = spawn("node_modules/.bin/expo", ["start", "--localhost", "--port", port], { stdio: "ignore" });
try {
  const { chromium } = createRequire(new URL("../../target/tools/programs/", import.meta.url))("playwright-core");
  await using browser = await chromium.launch({ executablePath });
  const page = await browser.newPage({ viewport: { width: 390, height: 844 }, deviceScaleFactor: 2 });
  while (!(await fetch(`${url}status`).catch(() => undefined))?.ok) await setTimeout(20);
  await page.goto(url, { timeout: 300_000 });
  await page.getByText("Help", { exact: true }).click();
  await page.getByText("Ask us anything").waitFor();
} finally {
  metro.kill();
}
