// Serves one stand-in on loopback, and for gh on the socket $GH_SOCKET. Usage: node main.mjs SERVICE
// It prints its origin, and exits when its standard input closes. `POST /control/ACTION` calls an action.
import { hash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { origins } from "./http.mjs";
import { actions, IMAGE, project, TOKEN } from "./project.mjs";

/** @typedef {import("./http.mjs").Request} Request @typedef {import("./http.mjs").Response} Response */

const service = await import(`./${process.argv[2].split("-")[0]}.mjs`);
/** @type {{method: string, path: string, status: number, points: number}[]} */
const requests = [];
/** Schema violations, unknown routes and leaked tokens. @type {string[]} */
const violations = [];
/** Responses that replace the service's, for each request whose `METHOD PATH` matches. @type {(Response & {pattern: string})[]} */
let overrides = [];

const controls = {
  ...actions,
  getState: () => ({ ...project, requests, violations }),
  setOverrides(parameters) {
    overrides = parameters.overrides;
  },
};

/** @param {Request} request @returns {Response} */
function serveStorage({ url, headers }) {
  if (JSON.stringify(headers).includes(TOKEN) || headers.authorization) throw new Error(`a token was sent to ${url}`);
  if (url.pathname === "/image") return { headers: { "content-type": "image/png" }, body: IMAGE };
  const { log } = project.checks.find((check) => url.pathname === `/logs/${check.id}`);
  return { headers: { "content-type": "text/plain" }, body: Buffer.from(service.formatActionsLog(log)) };
}

/** @param {Request} request @returns {Response} */
function route(request) {
  const { method, url, headers } = request;
  if (url.origin === origins.storage) return serveStorage(request);
  const response =
    overrides.find((it) => `${method} ${url.pathname}`.match(it.pattern)) ?? service.handleRequest(request);
  if (method !== "GET" || (response.status ?? 200) !== 200) return response;
  // An ETag covers only the body. No service shortens a page of 100, so a client cannot tell that a shortened one is full.
  const nextLink = project.pageSize < 100 ? response.headers?.link : undefined;
  const etag = `W/"${hash("md5", JSON.stringify([response.body, nextLink]))}"`;
  // A conditional request that matches is free.
  return headers["if-none-match"] === etag
    ? { status: 304, points: 0 }
    : { ...response, headers: { ...response.headers, etag } };
}

/** @type {import("node:http").RequestListener} */
async function handleConnection(incoming, outgoing) {
  const bytes = await buffer(incoming).catch(() => undefined);
  // The client was killed.
  if (!bytes) return;
  const { method, headers } = incoming;
  const url = new URL(incoming.url, `http://${headers.host}`);
  const isControl = url.pathname.startsWith("/control/");
  /** @type {Response} */
  let response;
  try {
    const body = bytes.length && headers["content-type"]?.includes("json") ? JSON.parse(bytes) : undefined;
    response = isControl
      ? { body: controls[url.pathname.slice(9)](body) ?? {} }
      : route({ method, url, headers, body, bytes });
  } catch (error) {
    violations.push(`${method} ${url}: ${error.stack}`);
    response = { status: 400, body: { message: error.message } };
  }
  const { status = 200, body, points = 1 } = response;
  if (!isControl) requests.push({ method, path: url.pathname, status, points });
  const isJson = body !== undefined && !Buffer.isBuffer(body);
  outgoing.writeHead(status, { ...(isJson && { "content-type": "application/json" }), ...response.headers });
  outgoing.end(isJson ? JSON.stringify(body) : body);
}

for (const name of Object.keys(origins)) {
  const server = createServer(handleConnection).listen(0, "127.0.0.1");
  await once(server, "listening");
  origins[name] = `http://127.0.0.1:${server.address().port}`;
}
await once(createServer(handleConnection).listen(process.env.GH_SOCKET), "listening");
console.log(origins.service);
process.stdin.on("end", process.exit).resume();
