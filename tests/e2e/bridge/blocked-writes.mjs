// Runs the probe in the file argv[2] over a recording `fetch`, and prints which of the requests in argv[3] reach it.

import { readFileSync } from "node:fs";
import { runInNewContext } from "node:vm";

/** @type {string[]} */
const sentUrls = [];
const fetch = async (/** @type {string} */ url) => {
  sentUrls.push(url);
  return new Response("");
};
const app = { fetch, Headers, Response, URL, URLSearchParams, setTimeout };
runInNewContext(readFileSync(process.argv[2], "utf8"), app);
app.__execbro.call("setNetwork", { blocksWrites: true });
for (const [method, url, body] of JSON.parse(process.argv[3])) app.fetch(url, { method, body });
console.log(JSON.stringify(sentUrls));
