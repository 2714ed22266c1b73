// Evaluates the JavaScript of a Maestro flow. Requests and responses are lines of JSON on standard input and output.
//
// The code runs in a context that has only the language's own globals and Maestro's, and only strings cross into it.
// This process may not use files, the network or other processes; the bridge makes a script's HTTP requests.

const fs = require("node:fs");
const vm = require("node:vm");

/** Ends a script whose bridge has gone. The bridge enforces the real timeout. */
const ORPHAN_TIMEOUT_MS = 300_000;

let pendingInput = Buffer.alloc(0);

/** Sends `message`, if any, and waits for the bridge's next line. @param {string} [message] @returns {string} */
function exchangeLine(message) {
  if (message !== undefined) fs.writeFileSync(1, `${message}\n`);
  while (!pendingInput.includes("\n")) {
    const chunk = Buffer.alloc(65_536);
    const length = fs.readSync(0, chunk);
    if (length === 0) process.exit();
    pendingInput = Buffer.concat([pendingInput, chunk.subarray(0, length)]);
  }
  const end = pendingInput.indexOf("\n");
  const line = pendingInput.toString("utf8", 0, end);
  pendingInput = pendingInput.subarray(end + 1);
  return line;
}

/** Runs inside the context, and defines Maestro's globals there.
 * @param {(message: string) => string} exchange @returns {(request: string) => string} */
function setUpContext(exchange) {
  const { parse, stringify } = JSON;
  /** @param {string} url @param {{method?: string, headers?: object, body?: string}} [options] */
  const request = (url, { method = "GET", headers = {}, body } = {}) => {
    const headerEntries = Object.entries(headers).map(([name, value]) => [name, String(value)]);
    const message = stringify({ http: { url: String(url), method, headers: headerEntries, body } });
    let response;
    try {
      response = parse(exchange(message));
    } catch {
      // The caught object may belong to the outer context.
      response = { error: "the HTTP request could not be sent" };
    }
    if (response.error) throw new Error(response.error);
    return response;
  };
  const http = { request };
  for (const method of ["get", "post", "put", "delete"]) {
    http[method] = (url, options) => request(url, { ...options, method: method.toUpperCase() });
  }
  const maestro = {};
  const globals = {
    http,
    maestro,
    output: {},
    json: parse,
    relativePoint: (x, y) => `${Math.ceil(x * 100)}%,${Math.ceil(y * 100)}%`,
  };
  return (line) => {
    const { source, variables, properties } = parse(line);
    Object.assign(maestro, properties);
    const values = Object.assign(Object.create(null), variables, globals);
    // A name that nothing declares is undefined, as in `${NAME || "default"}`.
    const scope = new Proxy(values, { has: (_, name) => name in values || !(name in globalThis) });
    try {
      const evaluate = new Function(
        "with (arguments[0]) return function () { 'use strict'; return eval(arguments[0]) }",
      );
      return stringify({ value: String(evaluate(scope)(source)) });
    } catch (error) {
      return stringify({ error: String(error) });
    }
  };
}

const context = vm.createContext(Object.create(null), { microtaskMode: "afterEvaluate" });
context.handleRequest = vm.runInContext(`"use strict"; (${setUpContext})`, context)(exchangeLine);
for (let line = exchangeLine(); ; ) {
  const code = `handleRequest(${JSON.stringify(line)})`;
  line = exchangeLine(`${vm.runInContext(code, context, { timeout: ORPHAN_TIMEOUT_MS })}`);
}
