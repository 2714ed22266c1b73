// The native modules that React Native and Expo need in order to start, and real networking behind them.

import { EventEmitter } from "node:events";
import { WebSocket } from "./tools.mjs";

/** @typedef {import("./main.mjs").Fields} Fields */
/** @typedef {import("./main.mjs").Runtime} Runtime */

/** A module whose other methods do nothing. @param {Fields} constants @param {Fields} [methods] */
function quiet(constants, methods) {
  /** @type {Fields} */
  const known = { ...constants, getConstants: () => constants, ...methods };
  return new Proxy(known, { get: (_, name) => (name in known ? known[String(name)] : () => {}) });
}

/** @param {Runtime} runtime @returns {Fields} */
function networking({ emit, settings, guarded }) {
  let lastId = 0;
  /** @type {(id: number, method: string, url: string, headers: any, data: Fields, type: string) => Promise<void>} */
  const send = async (id, method, url, headers, data, type) => {
    try {
      const response = await fetch(url, { method, headers, body: data.string });
      const body = Buffer.from(await response.arrayBuffer());
      emit("didReceiveNetworkResponse", [id, response.status, Object.fromEntries(response.headers), url]);
      emit("didReceiveNetworkData", [id, body.toString(type === "base64" ? "base64" : "utf8")]);
      emit("didCompleteNetworkResponse", [id, "", false]);
    } catch (error) {
      emit("didCompleteNetworkResponse", [id, String(error), false]);
    }
  };
  /** @type {Record<string, (...words: any[]) => unknown>} */
  const sendRequest = {
    android: (method, url, id, headers, data, type) => send(id, method, url, headers, data, type),
    ios: ({ method, url, headers, data, responseType }, created) => {
      guarded(created)(++lastId);
      send(lastId, method, url, headers, data, responseType);
    },
  };
  return quiet({}, { sendRequest: sendRequest[settings.platform] });
}

/** @param {Runtime} runtime @returns {Fields} */
function webSockets({ emit, settings, cleanups }) {
  /** @type {Record<number, Fields>} */
  const sockets = {};
  /** @type {Record<string, (...words: any[]) => unknown>} */
  const methods = {
    connect: (url, _protocols, _options, id) => {
      // React DevTools is looked for on a fixed port, which could be anyone's.
      if (new URL(url).port !== String(settings.port)) return;
      const socket = new WebSocket(url);
      sockets[id] = socket;
      cleanups.push(() => socket.terminate());
      socket.on("open", () => emit("websocketOpen", { id }));
      socket.on("message", (/** @type {Buffer} */ data) =>
        emit("websocketMessage", { id, type: "text", data: `${data}` }),
      );
      socket.on("close", (/** @type {number} */ code) => emit("websocketClosed", { id, code, reason: "" }));
      socket.on("error", () => {});
    },
    send: (data, id) => sockets[id].send(data),
    close: (_code, _reason, id) => sockets[id]?.close(),
  };
  return quiet({}, methods);
}

/** Each animation ends at once, at its final value. @param {Runtime} runtime @returns {Fields} */
function createAnimatedModule({ guarded }) {
  /** @type {(animationId: number, nodeTag: number, config: Fields, onEnd: Function) => unknown} */
  const startAnimatingNode = (_animationId, _nodeTag, config, onEnd) =>
    config.iterations === -1 || setImmediate(guarded(onEnd), { finished: true, value: config.toValue });
  return quiet({}, { startAnimatingNode, queueAndExecuteBatchedOperations: undefined });
}

/** @param {Runtime} runtime @returns {Fields} */
export function nativeModules(runtime) {
  const { settings, screen, bundleUrl, guarded } = runtime;
  const size = { width: screen.width, height: screen.height, scale: screen.scale, fontScale: 1 };
  const reactNativeVersion = { major: 0, minor: 89, patch: 1 };
  const plain = [
    "ExceptionsManager",
    "LogBox",
    "KeyboardObserver",
    "SoundManager",
    "ImageLoader",
    "DeviceEventManager",
    "ModalManager",
    "RNSModule",
    "RNGestureHandlerModule",
  ];
  screen.keyboard.emit = runtime.emit;
  const animations = createAnimatedModule(runtime);
  const accessibility = new Proxy(
    {},
    { get: () => (/** @type {unknown} */ callback) => typeof callback === "function" && callback(false) },
  );
  const links = quiet({}, { getInitialURL: async () => null });
  return {
    ...Object.fromEntries(plain.map((name) => [name, quiet({})])),
    ...screen.alert.createModules(settings.platform, guarded),
    NativeAnimatedModule: animations,
    NativeAnimatedTurboModule: animations,
    [settings.platform === "ios" ? "AccessibilityManager" : "AccessibilityInfo"]: accessibility,
    Appearance: quiet({}, { getColorScheme: () => "light" }),
    PlatformConstants: quiet({ reactNativeVersion, isTesting: false, osVersion: "26.5", Version: 35 }),
    SourceCode: quiet({ scriptURL: bundleUrl }),
    DeviceInfo: quiet({ Dimensions: { window: size, screen: size } }),
    StatusBarManager: quiet({ HEIGHT: screen.top }),
    SettingsManager: quiet({ settings: {} }),
    AppState: quiet({ initialAppState: "active" }),
    DevSettings: quiet({}, { reload: runtime.reload, reloadWithReason: runtime.reload }),
    NativeMicrotasksCxx: { queueMicrotask: (/** @type {Function} */ work) => queueMicrotask(guarded(work)) },
    NativePerformanceCxx: quiet({}, { now: () => performance.now(), timeOrigin: () => performance.timeOrigin }),
    NativeReactNativeFeatureFlagsCxx: quiet({}),
    NativeDOMCxx: quiet({}, screen.dom()),
    [settings.platform === "ios" ? "LinkingManager" : "IntentAndroid"]: links,
    Networking: networking(runtime),
    WebSocketModule: webSockets(runtime),
  };
}

/** What Expo's own `fetch` is built on. */
class NativeResponse {
  real = new Response();
  addListener() {}
  removeListener() {}
  removeAllListeners() {}
  get _rawHeaders() {
    return [...this.real.headers];
  }
  get status() {
    return this.real.status;
  }
  text() {
    return this.real.text();
  }
  arrayBuffer() {
    return this.real.arrayBuffer();
  }
  async startStreaming() {
    return new Uint8Array(await this.real.arrayBuffer());
  }
}

class NativeRequest {
  /** @param {NativeResponse} response */
  constructor(response) {
    this.response = response;
  }
  /** @param {string} url @param {Fields} init @param {BodyInit | null} body */
  async start(url, { method, headers }, body) {
    this.response.real = await fetch(url, { method, headers, body });
  }
  cancel() {}
}

/** @param {Runtime} runtime */
export function installExpoModules({ global }) {
  const ExpoFontLoader = { getLoadedFonts: () => ["material-community"] };
  const modules = {
    ExpoFontLoader,
    ExpoFetchModule: { NativeRequest, NativeResponse },
    ExpoAsset: {},
    ExponentConstants: {},
  };
  global.expo = { modules, EventEmitter, NativeModule: EventEmitter, SharedObject: EventEmitter };
}
