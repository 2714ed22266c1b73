// The device's end of Metro's inspector proxy. Messages go to V8's own inspector, less what Hermes lacks.

import { Session } from "node:inspector";
import { WebSocket } from "./tools.mjs";

/** @typedef {Record<string, any>} Fields */

const METHODS = ["Runtime.evaluate", "Runtime.callFunctionOn", "Runtime.enable", "Runtime.addBinding"];

const NOTICE_COLOUR = "\x1B[48;2;253;247;231m\x1B[30m";

/** What React Native tells each debugger that enables a domain. @param {string} method @returns {Fields | undefined} */
function createNotice(method) {
  const timestamp = Date.now();
  if (method === "Log.enable") {
    const text = `${NOTICE_COLOUR}Debugger integration: iOS Bridgeless (RCTHost)`;
    return { method: "Log.entryAdded", params: { entry: { timestamp, source: "other", level: "info", text } } };
  }
  if (method !== "Runtime.enable") return undefined;
  const value = `${NOTICE_COLOUR}\x1B[1mNOTE: \x1B[22mYou are using an unsupported debugging client.`;
  return { method: "Runtime.consoleAPICalled", params: { type: "info", timestamp, args: [{ type: "string", value }] } };
}

export class Inspector {
  /** @param {Fields} settings */
  constructor(settings) {
    this.settings = settings;
    /** One for each debugger. @type {Map<string, {session: Session, send: (message: Fields) => void}>} */
    this.debuggers = new Map();
    this.contextId = 0;
    this.own = new Session();
    this.own.connect();
    this.own.on("Runtime.executionContextCreated", ({ params }) => {
      if (params.context.name === "app") this.contextId = params.context.id;
    });
    this.own.post("Runtime.enable");
  }

  forgetContext() {
    this.own.post("Runtime.discardConsoleEntries");
    for (const { send } of this.debuggers.values()) send({ method: "Runtime.executionContextsCleared" });
  }

  register() {
    const { host, port, name, id, device } = this.settings;
    const socket = new WebSocket(
      `ws://${host}:${port}/inspector/device?${new URLSearchParams({ name, app: id, device })}`,
    );
    const reply = (/** @type {string} */ event, /** @type {unknown} */ payload) =>
      socket.send(JSON.stringify({ event, payload }));
    socket.on("message", (/** @type {Buffer} */ data) => {
      const { event, payload } = JSON.parse(String(data));
      const { pageId, sessionId } = payload ?? {};
      if (event === "getPages") {
        const capabilities = { nativePageReloads: true, supportsMultipleDebuggers: true };
        reply(event, [
          { id: "1", title: id, description: "React Native Bridgeless [C++ connection]", app: id, capabilities },
        ]);
      } else if (event === "connect") {
        this.open(sessionId, (message) =>
          reply("wrappedEvent", { pageId, sessionId, wrappedEvent: JSON.stringify(message) }),
        );
      } else if (event === "disconnect") {
        this.close(sessionId);
      } else if (event === "wrappedEvent") {
        this.handle(sessionId, JSON.parse(payload.wrappedEvent));
      }
    });
    socket.on("error", () => {});
    // A real app finds a new Metro on the same port by itself.
    socket.on("close", () => {
      for (const sessionId of this.debuggers.keys()) this.close(sessionId);
      setTimeout(() => this.register(), 2000);
    });
  }

  /** @param {string} sessionId @param {(message: Fields) => void} send */
  open(sessionId, send) {
    const session = new Session();
    session.connect();
    session.on("inspectorNotification", (/** @type {Fields} */ message) => {
      const isTheApps = (message.params.executionContextId ?? message.params.context?.id) === this.contextId;
      if (isTheApps) send(JSON.parse(JSON.stringify(message, (key, value) => (key === "preview" ? undefined : value))));
    });
    this.debuggers.set(sessionId, { session, send });
  }

  /** @param {string} sessionId */
  close(sessionId) {
    this.debuggers.get(sessionId)?.session.disconnect();
    this.debuggers.delete(sessionId);
  }

  /** @param {string} sessionId @param {Fields} request */
  handle(sessionId, { id, method, params }) {
    const { session, send } = this.debuggers.get(sessionId) ?? {};
    const notice = createNotice(method);
    if (notice) send?.(notice);
    if (method === "Log.enable") return send?.({ id, result: {} });
    // Android's stand-in is an older runtime, so that polling is tested too.
    const isKnown = METHODS.includes(method) && (this.settings.platform === "ios" || method !== "Runtime.addBinding");
    if (!isKnown) return send?.({ id, error: { code: -32601, message: `Unsupported method '${method}'` } });
    if (method === "Runtime.evaluate") {
      const expression = params.expression.replace(/[^\0-\x7f]/g, "?");
      Object.assign(params, { expression, contextId: this.contextId, awaitPromise: false });
    }
    session?.post(method, params, (error, result) =>
      send?.(error ? { id, error: { message: error.message } } : { id, result }),
    );
  }
}
