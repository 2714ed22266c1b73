// Loads pages in turn, and prints the milliseconds until each was drawn. The third argument is a JSON object with the
// second dashboard's `signInLink`, and `pages`: each a URL and a selector that matches once the page is complete.

import { browser, page, signInLink } from "../e2e/dashboard/browser.mjs";

const ROUND_COUNT = 21;
const input = JSON.parse(process.argv[4]);

await page.addInitScript((pages) => {
  const selector = pages.find(([url]) => url === location.href)?.[1] ?? ".rows, .empty";
  window.drawnAt = new Promise((resolve) => {
    const resolveAfterPaint = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
    const checkSelector = () => document.querySelector(selector) && resolveAfterPaint();
    new MutationObserver(checkSelector).observe(document, { childList: true, subtree: true });
  });
}, input.pages);

/** @param {string} url @returns {Promise<number>} */
async function measureLoad(url) {
  // Otherwise a change of the fragment would not load the document again.
  await page.goto("about:blank");
  await page.goto(url);
  return page.evaluate(() => window.drawnAt);
}

for (const link of [signInLink, input.signInLink]) await measureLoad(link);
const rounds = [];
while (rounds.length < ROUND_COUNT) {
  const times = [];
  for (const [url] of input.pages) times.push(await measureLoad(url));
  rounds.push(times);
}
console.log(JSON.stringify(rounds));
await browser.close();
