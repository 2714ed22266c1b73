// Capturing and mocking `fetch` and `XMLHttpRequest`.

/** @typedef {{id: number, method: string, url: string, headers: Fields, body?: string, via?: string}} Outgoing */
/** @typedef {{status: number, headers: Fields, body: string}} Incoming */

/** The dev server's own traffic. */
const TOOLING_URL = /\/(symbolicate|open-stack-frame)$|\.bundle(\?|$)/;
const BUNDLE_URL = /\.bundle(\?|$)/;
const READ_METHOD = /^(GET|HEAD|OPTIONS)$/;
const LOOPBACK_HOST = /^((.+\.)?localhost|127(\.\d+){3}|\[::1\])$/i;

const network = {
  /** @type {Fields[]} */
  rules: [],
  offline: false,
  latencyMs: 0,
  /** Set during the route sweep. */
  blocksWrites: false,
  /** While set, requests wait for the bridge's rules. @type {(() => Promise<void>) | undefined} */
  gate: undefined,
  openGate: () => {},
  lastId: 0,
  /** Set while a real `fetch` runs, since it may be built on XMLHttpRequest. */
  isInside: false,
  /** The tool that is making a request right now. @type {string | undefined} */
  via: undefined,
};

/** Holds the app's first requests, so that mocks apply from its first line. @param {number} ms */
function waitForRules(ms) {
  /** @type {Promise<void> | undefined} */
  let opened;
  // Made on first use: React Native installs its promises and timers after this runs.
  network.gate = () => {
    opened =
      opened ||
      new Promise((resolve) => {
        network.openGate = resolve;
        sleep(ms).then(() => methods.setNetwork({}));
      });
    return opened;
  };
}

/** @param {any} headers @returns {Fields} */
function listHeaderFields(headers) {
  /** @type {Fields} */
  const fields = {};
  new host.Headers(headers || {}).forEach((/** @type {string} */ value, /** @type {string} */ name) => {
    fields[name] = value;
  });
  return fields;
}

/** @param {any} body @returns {string | undefined} */
function formatBody(body) {
  if (body === undefined || body === null) return undefined;
  const isText = typeof body === "string" || body instanceof host.URLSearchParams;
  return isText ? truncateText(String(body)) : `[${body.constructor?.name || "binary"}]`;
}

/** @param {string} method @param {unknown} url @param {Fields} headers @param {unknown} body @returns {Outgoing} */
function beginRequest(method, url, headers, body) {
  const whole = (isWeb && tryCall(() => new host.URL(url, host.location.href).href)) || String(url);
  const id = ++network.lastId;
  const request = { id, method: method.toUpperCase(), url: whole, headers, body: formatBody(body), via: network.via };
  reportEvent(Object.assign({ type: "request", time: Date.now() }, request));
  return request;
}

/** @param {Outgoing} request @param {Fields} fields */
function updateRequest(request, fields) {
  reportEvent(Object.assign({ type: "response", id: request.id, time: Date.now() }, fields));
}

/** Whether `request` is a write to a host other than loopback while such writes are blocked; if so, it is reported.
 * A blocked request stays pending, since a failure would raise errors that the app does not have otherwise.
 * @param {Outgoing} request */
function blockWrite(request) {
  if (!network.blocksWrites || READ_METHOD.test(request.method) || isGraphQlQuery(request.body)) return false;
  const hostname = /^\w+:\/\/(?:[^/?#\\]*@)?(\[[^\]]*\]|[^:/?#\\]*)/.exec(request.url)?.[1] || "";
  // An Android emulator reaches its host's loopback interface at 10.0.2.2.
  if (LOOPBACK_HOST.test(hostname) || (hostname === "10.0.2.2" && getPlatformName() === "android")) return false;
  updateRequest(request, { error: "blocked by the route sweep", mock: "blocked" });
  return true;
}

/** Whether `body` has only GraphQL queries, which are reads although they are sent by POST. @param {string | undefined} body */
function isGraphQlQuery(body) {
  const isQuery = (/** @type {Fields} */ operation) =>
    /^\s*(query\b|fragment\b|\{)[^{]*\{?\s*\w/.test(operation.query) && !/\bmutation\b/.test(operation.query);
  /** @type {Fields[]} */
  const operations = tryCall(() => [].concat(JSON.parse(body || ""))) || [];
  return operations.length > 0 && Boolean(tryCall(() => operations.every(isQuery)));
}

/** Reports that `request` goes to the network, which a mocked one does not. @param {Outgoing} request */
function reportSent(request) {
  if (!READ_METHOD.test(request.method)) reportEvent({ type: "write", method: request.method, url: request.url });
}

function isUntouched() {
  return !network.gate && !network.offline && network.latencyMs === 0 && network.rules.length === 0;
}

/** The rule to apply, after any delay; rejected if the request is to fail. @param {Outgoing} request */
function resolveRule(request) {
  return Promise.resolve(network.gate?.()).then(() => {
    const applies = (/** @type {Fields} */ rule) =>
      (!rule.times || rule.hits < rule.times) &&
      (!rule.method || rule.method.toUpperCase() === request.method) &&
      (rule.pattern ? new RegExp(rule.pattern).test(request.url) : request.url.includes(rule.url));
    const rule = network.offline ? undefined : network.rules.find(applies);
    const tag = network.offline ? "offline" : rule?.id || (network.latencyMs > 0 ? "slow" : undefined);
    const fails = network.offline || rule?.networkError;
    if (rule) rule.hits++;
    if (tag) updateRequest(request, { mock: tag });
    const delay = network.latencyMs + (rule?.delayMs || 0);
    return Promise.resolve(delay > 0 ? sleep(delay) : undefined).then(() => {
      if (fails) throw new TypeError("Network request failed");
      return rule?.mode ? rule : undefined;
    });
  });
}

/** @param {Fields} rule @param {string} body */
function modifyBody(rule, body) {
  const replaced = rule.bodyReplace ? body.split(rule.bodyReplace.find).join(rule.bodyReplace.with) : body;
  const data = rule.set || rule.remove ? tryCall(() => JSON.parse(replaced)) : undefined;
  if (typeof data !== "object" || data === null) return replaced;
  /** @param {string} path @param {(parent: any, key: string) => void} change */
  const edit = (path, change) => {
    const steps = splitPath(path).slice();
    const last = steps.pop() || "";
    const parent = tryCall(() => getValueAtPath(data, steps.join(".")));
    if (parent && typeof parent === "object") change(parent, last);
  };
  Object.keys(rule.set || {}).forEach((path) => {
    edit(path, (parent, key) => Reflect.set(parent, key, rule.set[path]));
  });
  (rule.remove || []).forEach((/** @type {string} */ path) => {
    edit(path, (parent, key) => (Array.isArray(parent) ? parent.splice(+key, 1) : delete parent[key]));
  });
  return JSON.stringify(data);
}

/** @param {Fields} rule @param {() => Promise<Incoming>} sendReal @returns {Promise<Incoming>} */
function createMockResponse(rule, sendReal) {
  const blank = { status: 200, headers: { "content-type": "application/json" }, body: "" };
  return Promise.resolve(rule.mode === "tamper" ? sendReal() : blank).then((original) => {
    const headers = Object.assign({}, original.headers, listHeaderFields(rule.headers));
    delete headers["content-length"];
    return { status: rule.status || original.status, headers, body: modifyBody(rule, rule.body ?? original.body) };
  });
}

/** @param {any} response @returns {Promise<Incoming>} */
function readResponse(response) {
  const withBody = (/** @type {string} */ body) => ({
    status: response.status,
    headers: listHeaderFields(response.headers),
    body,
  });
  return response.text().then(withBody);
}

/** @param {Outgoing} request @param {any} response */
function captureResponse(request, response) {
  const headers = listHeaderFields(response.headers);
  updateRequest(request, { status: response.status, headers });
  // A copy of a stream or of a large file would be held in memory.
  const isText = /json|xml|form|text\/(?!event-stream)/.test(headers["content-type"] || "json");
  if (!isText || headers["content-length"] > 4e6) return;
  const storeBody = (/** @type {string} */ body) => updateRequest(request, { body: truncateText(body) });
  response
    .clone()
    .text()
    .then(storeBody, () => {});
}

function hookFetch() {
  const original = host.fetch;
  if (typeof original !== "function" || original.isProbed) return;
  /** @param {any} input @param {any} init */
  function probedFetch(input, init) {
    const field = (/** @type {string} */ name) => init?.[name] ?? input?.[name];
    const url = input?.url ?? input;
    const request =
      network.isInside || TOOLING_URL.test(url)
        ? undefined
        : tryCall(() =>
            beginRequest(
              field("method") || "GET",
              url,
              listHeaderFields(field("headers")),
              init?.body ?? input._bodyInit,
            ),
          );
    /** @returns {Promise<any>} */
    const send = () => {
      if (request && blockWrite(request)) return new Promise(() => {});
      if (request) reportSent(request);
      const wasInside = network.isInside;
      network.isInside = true;
      try {
        return original.call(host, input, init);
      } finally {
        network.isInside = wasInside;
      }
    };
    if (!request) return isWeb && BUNDLE_URL.test(url) ? send().then(addSourceUrl) : send();
    const respond = (/** @type {Incoming} */ made) =>
      new host.Response([204, 205, 304].includes(made.status) ? null : made.body, made);
    const mock = (/** @type {Fields | undefined} */ rule) =>
      rule ? createMockResponse(rule, () => send().then(readResponse)).then(respond) : send();
    return (isUntouched() ? send() : resolveRule(request).then(mock)).then(
      (response) => {
        tryCall(() => captureResponse(request, response));
        return response;
      },
      (error) => {
        updateRequest(request, { error: String(error?.message) });
        throw error;
      },
    );
  }
  host.fetch = Object.assign(probedFetch, { isProbed: true });
}

/** @param {any} xhr @returns {Incoming} */
function readXhr(xhr) {
  /** @type {Fields} */
  const headers = {};
  (xhr.getAllResponseHeaders() || "").split(/\r?\n/).forEach((/** @type {string} */ line) => {
    const colon = line.indexOf(":");
    if (colon > 0) headers[line.slice(0, colon).toLowerCase()] = line.slice(colon + 1).trim();
  });
  const other = xhr.responseType === "json" ? JSON.stringify(xhr.response) : `[${xhr.responseType}]`;
  return { status: xhr.status, headers, body: ["", "text"].includes(xhr.responseType) ? xhr.responseText : other };
}

const MOCKED_XHR_MEMBERS = [
  "readyState",
  "status",
  "responseText",
  "response",
  "getResponseHeader",
  "getAllResponseHeaders",
];

/** Ends a request that never reached the wire. @param {any} xhr @param {Incoming} made @param {string} ending */
function finishXhr(xhr, made, ending) {
  /** @type {Record<string, () => unknown>} */
  const readers = {
    json: () => JSON.parse(made.body),
    blob: () => new host.Blob([made.body]),
    arraybuffer: () => new host.TextEncoder().encode(made.body).buffer,
  };
  const lines = Object.keys(made.headers).map((name) => `${name}: ${made.headers[name]}\r\n`);
  const response = readers[xhr.responseType] ? (tryCall(readers[xhr.responseType]) ?? null) : made.body;
  const header = (/** @type {string} */ name) => made.headers[name.toLowerCase()] ?? null;
  [4, made.status, made.body, response, header, () => lines.join("")].forEach((value, index) => {
    Object.defineProperty(xhr, MOCKED_XHR_MEMBERS[index], { value, configurable: true, writable: true });
  });
  xhr.__execbro.isFaked = true;
  ["readystatechange", ending, "loadend"].forEach((type) => {
    xhr.dispatchEvent(typeof host.Event === "function" ? new host.Event(type) : { type });
  });
}

function hookXhr() {
  const prototype = host.XMLHttpRequest?.prototype;
  if (!prototype || prototype.isProbed) return;
  const original = Object.assign(
    {},
    ...["open", "setRequestHeader", "send", "abort"].map((n) => ({ [n]: prototype[n] })),
  );
  const nothing = { status: 0, headers: {}, body: "" };
  prototype.isProbed = true;
  prototype.open = function (/** @type {any[]} */ ...words) {
    if (this.__execbro?.isFaked) MOCKED_XHR_MEMBERS.filter((name) => delete this[name]);
    const call = { method: words[0], url: words[1], headers: {}, isSync: words[2] === false };
    Object.defineProperty(this, "__execbro", { value: call, configurable: true });
    return original.open.apply(this, words);
  };
  prototype.setRequestHeader = function (/** @type {string} */ name, /** @type {unknown} */ value) {
    if (this.__execbro) this.__execbro.headers[name.toLowerCase()] = String(value);
    return original.setRequestHeader.call(this, name, value);
  };
  prototype.abort = function () {
    if (!this.__execbro?.isHeld) return original.abort.call(this);
    this.__execbro.isHeld = false;
    finishXhr(this, nothing, "abort");
  };
  prototype.send = function (/** @type {unknown} */ body) {
    const call = this.__execbro;
    if (!call || network.isInside || TOOLING_URL.test(call.url)) return original.send.call(this, body);
    const request = beginRequest(call.method, call.url, call.headers, body);
    const capture = () => {
      this.removeEventListener("loadend", capture);
      const got = readXhr(this);
      updateRequest(
        request,
        got.status ? Object.assign(got, { body: truncateText(got.body) }) : { error: "Request failed" },
      );
    };
    this.addEventListener("loadend", capture);
    /** @param {unknown} xhr */
    const sendToNetwork = (xhr) => {
      if (blockWrite(request)) return undefined;
      reportSent(request);
      return original.send.call(xhr, body);
    };
    if (call.isSync || isUntouched()) return sendToNetwork(this);

    /** @returns {Promise<Incoming>} */
    const sendCopy = () =>
      new Promise((resolve, reject) => {
        const copy = new host.XMLHttpRequest();
        original.open.call(copy, call.method, call.url);
        copy.withCredentials = this.withCredentials;
        Object.keys(call.headers).forEach((name) => {
          original.setRequestHeader.call(copy, name, call.headers[name]);
        });
        copy.addEventListener("loadend", () => (copy.status ? resolve(readXhr(copy)) : reject(new Error("failed"))));
        sendToNetwork(copy);
      });
    const release = (/** @type {() => void} */ action) => {
      if (!call.isHeld) return;
      call.isHeld = false;
      action();
    };
    call.isHeld = true;
    resolveRule(request)
      .then((rule) => {
        // From here on the real request keeps its own time.
        if (!rule) return release(() => sendToNetwork(this));
        return createMockResponse(rule, sendCopy).then((made) => release(() => finishXhr(this, made, "load")));
      })
      .catch(() => release(() => finishXhr(this, nothing, "error")));
    if (this.timeout > 0) sleep(this.timeout).then(() => release(() => finishXhr(this, nothing, "timeout")));
  };
}

/** Beacons are not captured, but they are writes. */
function hookBeacon() {
  const original = host.navigator?.sendBeacon;
  if (!original || original.isProbed) return;
  const sendBeacon = (/** @type {unknown} */ url, /** @type {unknown} */ body) => {
    const request = network.blocksWrites ? beginRequest("POST", url, {}, body) : undefined;
    if (request && blockWrite(request)) return true;
    if (request) updateRequest(request, { status: 204 });
    return original.call(host.navigator, url, body);
  };
  host.navigator.sendBeacon = Object.assign(sendBeacon, { isProbed: true });
}

/** In a browser, NetInfo and its like go by `navigator.onLine` and its events. */
function announceConnection() {
  if (network.offline) Object.defineProperty(host.navigator, "onLine", { value: false, configurable: true });
  else delete host.navigator.onLine;
  host.dispatchEvent(new host.Event(network.offline ? "offline" : "online"));
}

methods.setNetwork = (settings) => {
  const wasOffline = network.offline;
  Object.assign(network, settings, { gate: undefined });
  if (isWeb && network.offline !== wasOffline) tryCall(announceConnection);
  network.openGate();
};

/** A request through the app's own `fetch`, with its cookies, its trust and the mocks. */
methods.request = (input) => {
  network.via = input.via;
  try {
    const sent = host.fetch(input.url, { method: input.method, headers: input.headers, body: input.body ?? undefined });
    return sent
      .then(readResponse)
      .then((/** @type {Incoming} */ got) => Object.assign(got, { body: truncateText(got.body) }));
  } finally {
    network.via = undefined;
  }
};
