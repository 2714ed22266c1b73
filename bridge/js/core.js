// The probe: these files are joined into one function and run inside the app, on Hermes or in a browser.
// Hermes gives a loop no scope per iteration, so loops create no closures. Older Hermes also has no classes or async.

/** @typedef {Record<string, any>} Fields */

/** @type {any} */
const host = globalThis;
const isWeb = typeof host.document === "object" && typeof host.document.querySelector === "function";

/** What the bridge can call, by name. @type {Record<string, (input: any) => unknown>} */
const methods = {};

/** Metro's own `require`, once the bundle has defined it. @type {{require?: any}} */
const metro = {};

/** Events that the bridge has not taken yet. @type {Fields[]} */
const pendingEvents = [];
const MAX_PENDING_EVENTS = 2000;
const MAX_TEXT_LENGTH = 64000;

/** JSON without the lone surrogates that strict parsers refuse. @param {unknown} value */
function toJson(value) {
  return JSON.stringify(value).replace(/\\\\|\\ud[89a-f][0-9a-f]{2}/g, (match) => (match.length > 2 ? "?" : match));
}

/** @param {Fields} event */
function reportEvent(event) {
  if (pendingEvents.push(event) > MAX_PENDING_EVENTS) pendingEvents.shift();
  // Runtimes without bindings are polled instead.
  if (typeof host.__execbroReport === "function") host.__execbroReport(toJson(pendingEvents.splice(0)));
}

/** Never ends inside a word: half of a secret would no longer be recognised. @param {string} text */
function truncateText(text) {
  if (text.length <= MAX_TEXT_LENGTH) return text;
  let end = MAX_TEXT_LENGTH;
  while (end > MAX_TEXT_LENGTH - 4000 && /[\w.~+/=%-]/.test(text[end - 1])) end--;
  return `${text.slice(0, end)}... (${text.length} characters)`;
}

/** @template T @param {() => T} action @returns {T | undefined} */
function tryCall(action) {
  try {
    return action();
  } catch (_error) {
    return undefined;
  }
}

/** @param {number} ms @returns {Promise<void>} */
function sleep(ms) {
  return new Promise((resolve) => host.setTimeout(resolve, ms));
}

/** @param {any} error @returns {string} */
function describeError(error) {
  if (!error || typeof error.message !== "string")
    return typeof error === "string" ? error : toJson(toPlainData(error, 4));
  const headline = `${error.name || "Error"}: ${error.message}`;
  const frames = String(error.stack || "")
    .split("\n")
    .filter((line) => /^\s+at |@.*:\d+:\d+$/.test(line));
  return truncateText([headline].concat(frames.slice(0, 12)).join("\n"));
}

/** Any value as JSON data, bounded in depth and size. @param {unknown} root @param {number} maxDepth @returns {any} */
function toPlainData(root, maxDepth) {
  let budget = 20000;
  /** @param {any} value @param {unknown[]} parents @returns {unknown} */
  function convert(value, parents) {
    if (typeof value === "string") return truncateText(value);
    if (typeof value === "function") return `[function ${value.name}]`;
    if (value === null || typeof value === "boolean" || Number.isFinite(value)) return value;
    if (typeof value !== "object") return String(value);
    if (value instanceof Error) return describeError(value);
    if (value instanceof Date) return value.toJSON();
    if (value.$$typeof && value.props) return `<${getTypeName(value.type) || "Fragment"}>`;
    if (parents.indexOf(value) >= 0) return "[circular]";
    const items = value instanceof Map || value instanceof Set ? Array.from(value) : value;
    const isList = Array.isArray(items);
    const keys = Object.keys(items);
    if (keys.length > 0 && (parents.length >= maxDepth || budget <= 0)) {
      return `[${keys.length} ${isList ? "items" : "keys"}]`;
    }
    budget -= Math.min(keys.length, 1000);
    const inside = parents.concat([value]);
    /** @type {any} */
    const copy = isList ? [] : Object.create(null);
    keys.slice(0, 1000).forEach((key) => {
      copy[key] = tryCall(() => convert(items[key], inside));
    });
    if (keys.length > 1000) copy[isList ? 1000 : "..."] = `[${keys.length - 1000} more]`;
    return copy;
  }
  return convert(root, []);
}

/** The steps of a path such as `a.b[0].c`. @param {string | undefined} path */
function splitPath(path) {
  return (path || "").replace(/^\$/, "").match(/[^.[\]]+/g) || [];
}

/** @param {any} root @param {string | undefined} path @returns {any} */
function getValueAtPath(root, path) {
  return splitPath(path).reduce((/** @type {any} */ value, /** @type {string} */ step) => {
    if (step in Object(value)) return value[step];
    throw new Error(
      `there is no "${step}" in ${path}; there is: ${Object.keys(Object(value)).slice(0, 40).join(", ")}`,
    );
  }, root);
}

/** Each with its id. @returns {[any, Fields][]} */
function listBundledModules() {
  const modules = metro.require?.getModules?.() || {};
  return modules instanceof Map ? Array.from(modules) : Object.keys(modules).map((id) => [+id, modules[id]]);
}

/** The first module of the bundle whose path matches. @param {(path: string) => boolean} matches @returns {any} */
function findModule(matches) {
  const moduleEntry = listBundledModules().find((entry) => matches(`/${entry[1].verboseName}`));
  return (
    moduleEntry && (moduleEntry[1].isInitialized ? moduleEntry[1].publicModule.exports : metro.require(moduleEntry[0]))
  );
}

/** One of React Native's own modules. @param {string} name Its path below Libraries/. @returns {any} */
function requireLibrary(name) {
  const exported = findModule((path) => path.endsWith(`/react-native/Libraries/${name}.js`));
  return exported?.default || exported;
}

/** The optional SDK's global. @returns {Fields} */
function getSdk() {
  return host.__EXECBRO__ || host.__RN_AI_DEVTOOLS__ || {};
}
