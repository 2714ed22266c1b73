// React Native's development tooling: errors, LogBox, Fast Refresh and reloading.

function getPlatformName() {
  return isWeb
    ? "web"
    : findModule((path) => /\/react-native\/Libraries\/Utilities\/Platform\.\w+\.js$/.test(path))?.default?.OS;
}

/** The URL that the running bundle came from. @returns {string | undefined} */
function getBundleUrl() {
  if (isWeb) return host.document.querySelector('script[src*=".bundle"]')?.src;
  return requireLibrary("Core/Devtools/getDevServer")?.().fullBundleUrl ?? undefined;
}

/** @param {string} text */
function reportAppError(text) {
  reportEvent({ type: "fault", time: Date.now(), text });
}

/** @returns {Fields[]} */
function listLogBoxEntries() {
  /** @type {Fields[]} */
  let entries = [];
  const take = (/** @type {Fields} */ state) => {
    entries = Array.from(state.logs);
  };
  requireLibrary("LogBox/Data/LogBoxData")?.observe(take).unsubscribe();
  return entries;
}

/** A browser tells the debugger of uncaught errors. React Native catches them all itself, and only logs them. */
function hookErrors() {
  // Once XMLHttpRequest is there, React Native has set itself up and its modules are safe to load.
  const manager = !isWeb && host.XMLHttpRequest && requireLibrary("Core/ExceptionsManager");
  if (!manager || manager.isProbed) return;
  const original = manager.handleException;
  manager.isProbed = true;
  manager.handleException = (/** @type {unknown} */ error, /** @type {boolean} */ isFatal) => {
    reportAppError(describeError(error));
    return original(error, isFatal);
  };
  if (host.RN$useAlwaysAvailableJSErrorHandling) {
    host.RN$registerExceptionListener((/** @type {Fields} */ error) => error.isFatal && reportAppError(error.message));
  }
  listLogBoxEntries().forEach((entry) => {
    if (entry.level === "fatal" || entry.isComponentError) reportAppError(entry.message.content);
  });
}

/** After any `console.error`, one covers the bottom of the screen and takes its taps. The logs have what it says. */
function hideToasts() {
  if (!isWeb) return host.XMLHttpRequest && requireLibrary("LogBox/Data/LogBoxData")?.setDisabled(true);
  const sheet = new host.CSSStyleSheet();
  sheet.replaceSync("body > #error-toast, body > #error-overlay { display: none !important }");
  host.document.adoptedStyleSheets.push(sheet);
}

/** Fast Refresh's socket also carries the app's logs to Metro's output, where nothing would redact them. */
function withholdLogs() {
  const prototype = host.WebSocket?.prototype;
  if (!prototype || prototype.isProbed) return;
  const original = prototype.send;
  prototype.isProbed = true;
  /** @this {Fields} @param {unknown} data */
  prototype.send = function (data) {
    const isLog =
      typeof data === "string" && /\/hot\b/.test(this.url) && tryCall(() => JSON.parse(data).type) === "log";
    return isLog ? undefined : original.call(this, data);
  };
}

/** Metro's runtime hands each edited module to this global. */
function hookRefresh() {
  const original = host.__accept;
  if (!original || original.isProbed) return;
  /** @param {any[]} words */
  const probed = (...words) => {
    reportEvent({
      type: "refresh",
      time: Date.now(),
      file: listBundledModules().find((entry) => entry[0] === words[0])?.[1].verboseName,
    });
    return original(...words);
  };
  host.__accept = Object.assign(probed, { isProbed: true });
}

/** The bundles that `import()` and Expo Router's async routes have requested. */
const lazyBundles = { pendingCount: 0 };

/** Metro's runtime loads them through a global, which React Native or Expo assigns during its set-up. */
function hookBundleLoader() {
  const name = "__loadBundleAsync";
  let original = host[name];
  const onSettled = () => lazyBundles.pendingCount--;
  const loadBundle = (/** @type {unknown[]} */ ...parameters) => {
    const result = original(...parameters);
    lazyBundles.pendingCount++;
    Promise.resolve(result).then(onSettled, onSettled);
    return result;
  };
  Object.defineProperty(host, name, {
    configurable: true,
    get: () => original && loadBundle,
    set: (loader) => {
      original = loader;
    },
  });
}

/** Expo evaluates the text of a lazy bundle, which then has no URL in stack traces and in coverage, unless it names one.
 * @param {any} response */
function addSourceUrl(response) {
  const readText = response.text.bind(response);
  const isScript = response.ok && /javascript/.test(response.headers.get("content-type"));
  const appendUrl = (/** @type {string} */ text) => `${text}\n//# sourceURL=${response.url}`;
  return isScript ? Object.assign(response, { text: () => readText().then(appendUrl) }) : response;
}

methods.logBox = (input) => {
  const data = requireLibrary("LogBox/Data/LogBoxData");
  if (!data) throw new Error("LogBox is part of native apps only; get_logs has the errors");
  const entries = listLogBoxEntries().map((entry) => `${entry.level}: ${entry.message.content}`);
  if (input.action === "dismiss") data.clear();
  if (input.action === "ignore") data.addIgnorePatterns(input.patterns);
  if (input.action === "push") {
    const message = { content: input.message, substitutions: [] };
    data.addLog({ level: "error", message, category: input.message, componentStack: [], stack: "" });
  }
  return entries;
};

methods.reload = () => {
  // After this call has been answered.
  sleep(0).then(() => (isWeb ? host.location.reload() : requireLibrary("Utilities/DevSettings").reload("execbro")));
};

methods.identify = () => ({ platform: getPlatformName(), bundleUrl: getBundleUrl() });

/** Makes a web page behave as an app in the background: `AppState` changes, and nothing can be read or pressed.
 * @param {boolean} isHidden */
methods.setPageHidden = (isHidden) => {
  const { document } = host;
  Object.defineProperties(document, {
    hidden: { value: isHidden, configurable: true },
    visibilityState: { value: isHidden ? "hidden" : "visible", configurable: true },
  });
  document.body.inert = isHidden;
  document.dispatchEvent(new host.Event("visibilitychange"));
};
