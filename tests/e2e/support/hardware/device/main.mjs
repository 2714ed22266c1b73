// A stand-in for a debug build's process. It runs the app's real bundle, so real React Native and real React, on V8,
// and is debugged through Metro's inspector proxy. What would be native code is in the files beside this one.
//
// Its one argument is JSON. It takes commands from the stand-in tools on stdin, and answers each with a line of JSON.

import { createInterface } from "node:readline";
import vm from "node:vm";
import { Inspector } from "./inspector.mjs";
import { installExpoModules, nativeModules } from "./modules.mjs";
import { Screen } from "./screen.mjs";

/** @typedef {Record<string, any>} Fields */
/**
 * One life of the app's JavaScript.
 * @typedef {{settings: Fields, bundleUrl: string, context: vm.Context, global: Fields, screen: Screen, cleanups: (() => void)[],
 *   guarded: (work: Function) => (...words: any[]) => void, call: (module: string, method: string, ...words: any[]) => void,
 *   emit: (event: string, payload: unknown) => void, reload: () => void}} Runtime
 */

const settings = JSON.parse(process.argv[2]);
const isIos = settings.platform === "ios";
settings.host ??= "127.0.0.1";
const metro = `http://${settings.host}:${settings.port}`;
/** @type {Runtime | undefined} */
let runtime;
const inspector = new Inspector(settings);

async function findBundle() {
  if (!settings.devClient) {
    const entry = settings.expo ? ".expo/.virtual-metro-entry" : "index";
    return `${metro}/${entry}.bundle?platform=${settings.platform}&dev=true&lazy=true&minify=false`;
  }
  const manifest = await fetch(metro, { headers: { "expo-platform": settings.platform, accept: "application/json" } });
  return (await manifest.json()).launchAsset.url;
}

/**
 * As Hermes does: a rejection is reported if it still has no handler after 2 s, or after 100 ms for three error types.
 * @param {Runtime} app @param {Fields} tracker
 */
function trackRejections({ global }, tracker) {
  /** @type {WeakMap<Promise<unknown>, number>} */
  const timers = new WeakMap();
  process.removeAllListeners("unhandledRejection").removeAllListeners("rejectionHandled");
  process.on("unhandledRejection", (error, promise) => {
    const isUrgent = [global.ReferenceError, global.TypeError, global.RangeError].some((type) => error instanceof type);
    timers.set(promise, global.setTimeout(tracker.onUnhandled, isUrgent ? 100 : 2000, 0, error));
  });
  process.on("rejectionHandled", (promise) => clearTimeout(timers.get(promise)));
}

/** @param {string} bundleUrl @returns {Runtime} */
function createRuntime(bundleUrl) {
  // An ordinary global object, since Node's wrapper hides what a lazy global throws.
  const context = vm.createContext(vm.constants.DONT_CONTEXTIFY, { name: "app" });
  const global = vm.runInContext("globalThis", context);
  /** @type {Record<string, () => Fields>} */
  const callable = {};
  /** @type {Runtime} */
  const created = {
    settings,
    bundleUrl,
    context,
    global,
    cleanups: [],
    screen: new Screen(settings, (work) => created.guarded(work)()),
    guarded:
      (work) =>
      (...words) => {
        try {
          if (runtime === created) work(...words);
        } catch (error) {
          global.ErrorUtils.reportFatalError(error);
        }
      },
    call: (module, method, ...words) => created.guarded(() => callable[module]?.()[method](...words))(),
    emit: (event, payload) => created.call("RCTDeviceEventEmitter", "emit", event, payload),
    reload: () => setImmediate(start),
  };
  const modules = nativeModules(created);
  /** @param {(work: () => void, ms: number) => NodeJS.Timeout} schedule */
  const timer =
    (schedule) =>
    (/** @type {Function} */ work, ms = 0, /** @type {any[]} */ ...words) =>
      Number(schedule(() => created.guarded(work)(...words), ms));
  Object.assign(global, {
    RN$Bridgeless: true,
    // Without it, React Native 0.81 does not look for modules in `nativeModuleProxy`.
    RN$UnifiedNativeModuleProxy: true,
    RN$registerCallableModule: (/** @type {string} */ name, /** @type {() => Fields} */ get) => {
      callable[name] = get;
    },
    HermesInternal: {
      hasPromise: () => true,
      enablePromiseRejectionTracker: (/** @type {Fields} */ tracker) => trackRejections(created, tracker),
    },
    __nativeComponentRegistry__hasComponent: (/** @type {string} */ name) => name !== "DebuggingOverlay",
    nativeModuleProxy: modules,
    nativeFabricUIManager: created.screen.uiManager(),
    nativeLoggingHook: () => {},
    setTimeout: timer(setTimeout),
    setInterval: timer(setInterval),
    clearTimeout,
    clearInterval,
    requestAnimationFrame: (/** @type {Function} */ work) => global.setTimeout(() => work(performance.now()), 16),
    cancelAnimationFrame: clearTimeout,
    TextEncoder,
    TextDecoder,
    atob,
    btoa,
  });
  if (settings.expo) installExpoModules(created);
  return created;
}

/** @param {string} bundleUrl */
function replaceRuntime(bundleUrl) {
  for (const cleanup of runtime?.cleanups ?? []) cleanup();
  inspector.forgetContext();
  runtime = createRuntime(bundleUrl);
}

async function start() {
  const bundleUrl = await findBundle();
  // iOS creates the runtime and connects the inspector, and only then downloads the bundle.
  if (isIos) {
    const isFirstStart = !runtime;
    replaceRuntime(bundleUrl);
    if (isFirstStart) inspector.register();
  }
  const response = await fetch(bundleUrl);
  const bundle = await response.text();
  // A real app shows a red screen and waits.
  if (!response.ok) return;
  if (!isIos) replaceRuntime(bundleUrl);
  const { context, global, call, guarded } = /** @type {Runtime} */ (runtime);
  guarded(() => vm.runInContext(bundle, context, { filename: bundleUrl }))();
  call("HMRClient", "setup", settings.platform, "index", settings.host, settings.port, true, "http");
  const name = settings.expo ? "main" : "Bare";
  guarded(() => global.RN$AppRegistry.runApplication(name, { rootTag: 1, initialProps: {}, fabric: true }))();
}

await start();
// The other order that a device may have: a debugger can attach only after the first lines have run.
if (!isIos) inspector.register();

for await (const line of createInterface({ input: process.stdin })) {
  const [command, ...words] = JSON.parse(line);
  /** @type {Fields | undefined} */
  const screen = runtime?.screen;
  const answer = command === "openUrl" ? runtime?.emit("url", { url: words[0] }) : await screen?.[command](...words);
  console.log(JSON.stringify(answer ?? null));
}
process.exit();
