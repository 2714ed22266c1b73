// The probe's one global, and its start.

/** Promises whose results have not been collected. Hermes cannot await one for a debugger. @type {Record<string, Fields>} */
const pendingResults = {};
const runId = Math.random().toString(36).slice(2);
let lastHandle = 0;

/** The SDK's entries that were passed on already, each with whether it was complete. @type {Map<unknown, boolean>} */
const reportedSdkEntries = new Map();

/** What the SDK captured before this probe was there. @param {number} before */
function reportSdkEntries(before) {
  (getSdk().getNetworkEntries?.() || []).forEach((/** @type {Fields} */ entry, /** @type {number} */ index) => {
    const id = `sdk${entry.id ?? index}`;
    const time = Number(new Date(entry.timestamp));
    if (time >= before || reportedSdkEntries.get(id)) return;
    if (!reportedSdkEntries.has(id)) {
      const body = formatBody(entry.requestBody);
      const headers = entry.requestHeaders ?? entry.headers;
      reportEvent({ type: "request", id, time, method: entry.method, url: entry.url, headers, body, via: "sdk" });
    }
    const { status, error } = entry;
    const ended = time + (entry.duration || 0);
    reportedSdkEntries.set(id, Boolean(status || error));
    reportEvent({
      type: "response",
      id,
      time: ended,
      status,
      error,
      headers: entry.responseHeaders,
      body: formatBody(entry.responseBody),
    });
  });
}

/** The same for its console lines, of which an engine replays only the latest. @param {number} before */
function reportSdkLogs(before) {
  const getter = Object.keys(getSdk()).find((name) => /^get(Console|Log)/.test(name));
  if (!getter || reportedSdkEntries.has("logs")) return;
  reportedSdkEntries.set("logs", true);
  const formatValue = (/** @type {unknown} */ value) =>
    typeof value === "string" ? truncateText(value) : toJson(toPlainData(value, 6));
  getSdk()
    [getter]()
    .forEach((/** @type {Fields} */ entry) => {
      const time = Number(new Date(entry.timestamp));
      const text = [].concat(entry.message ?? entry.args).map(formatValue);
      if (time < before) reportEvent({ type: "earlyLog", time, level: entry.level, text: text.join(" ") });
    });
}

/** @param {string} method @param {unknown} input @returns {Fields} */
function callMethod(method, input) {
  /** @param {unknown} error */
  const createFailure = (error) => ({
    error: method === "evaluate" ? describeError(error) : describeError(error).split("\n")[0],
  });
  try {
    /** @type {any} */
    const value = methods[method](input);
    if (typeof value?.then !== "function") return { value };
    const pending = `${runId}-${++lastHandle}`;
    pendingResults[pending] = { pending };
    const storeResult = (/** @type {Fields} */ outcome) => Reflect.set(pendingResults, pending, outcome);
    value.then(
      (/** @type {unknown} */ result) => storeResult({ value: result }),
      (/** @type {unknown} */ error) => storeResult(createFailure(error)),
    );
    return { pending };
  } catch (error) {
    return createFailure(error);
  }
}

/** @param {string} handle @returns {Fields} */
function collectResult(handle) {
  const outcome = pendingResults[handle] || {
    error: `there is no result ${handle}: it was collected, or the app restarted`,
  };
  if (!outcome.pending) delete pendingResults[handle];
  return outcome;
}

/** @param {{isEarly: boolean}} options `isEarly`: no line of the app has run, and the bridge is about to attach. */
function start(options) {
  const startedAt = Date.now();
  const hooks = [hookFetch, hookXhr, hookBeacon, hookErrors, hookRefresh, hookNativeDialogs, hookTextLayout];
  // iOS connects the debugger before it loads the bundle, so the bundle's copy may find the bridge's already running.
  /** @param {{isEarly: boolean}} requested */
  const configure = (requested) => {
    // An app on a device that someone else started keeps its toasts.
    if (!requested.isEarly) return;
    hooks.push(withholdLogs);
    if (!isWeb) hooks.push(hideToasts);
    waitForRules(10000);
  };
  const hookAll = () => hooks.forEach(tryCall);
  // A bundle ends by running React Native's set-up, Expo's and then the app, each through this global.
  // The first two replace what is hooked, so the hooks go on again before each.
  /** @param {Function} original */
  const wrapRequire = (original) => {
    /** @param {unknown} id */
    const hookAndRun = (id) => {
      hookAll();
      return original(id);
    };
    metro.require = original;
    return Object.setPrototypeOf(hookAndRun, original);
  };
  metro.require = host.__r;
  if (options.isEarly || !host.__r) {
    let run = host.__r && wrapRequire(host.__r);
    Object.defineProperty(host, "__r", {
      configurable: true,
      get: () => run,
      set: (value) => {
        run = wrapRequire(value);
      },
    });
  }
  configure(options);
  if (isWeb) tryCall(hideToasts);
  if (isWeb && options.isEarly) trackScheduledWork();
  tryCall(hookBundleLoader);
  hookAll();

  methods.drain = () => {
    tryCall(hookInspector);
    tryCall(() => reportSdkEntries(startedAt));
    tryCall(() => reportSdkLogs(startedAt));
    return { runId, events: pendingEvents.splice(0), awaitsRules: Boolean(network.gate) };
  };
  host.__execbro = {
    configure,
    call: (/** @type {string} */ method, /** @type {unknown} */ input) => toJson(callMethod(method, input)),
    collect: (/** @type {string} */ handle) => toJson(collectResult(handle)),
    show: (/** @type {unknown} */ value) => toJson(toPlainData(value, 6)),
  };
}
