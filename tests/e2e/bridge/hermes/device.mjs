// An iOS app on the real Hermes VM, registered with Metro's inspector proxy. That VM has no debugger, so this passes
// `Runtime.evaluate` to its REPL. Arguments: the path of `hermes`, and Metro's port.

import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { WebSocket } from "../../support/hardware/device/tools.mjs";

const [program, port] = process.argv.slice(2);
const bundleUrl = `http://127.0.0.1:${port}/index.bundle?platform=ios&dev=true&lazy=true&minify=false`;
const socket = new WebSocket(`ws://127.0.0.1:${port}/inspector/device?name=iPhone+17&app=bare&device=hermes`);
const sessionIds = new Set();
let hermes;
let onProbeInjected = () => {};

function sendToDebugger(sessionId, message) {
  const payload = { pageId: "1", sessionId, wrappedEvent: JSON.stringify(message) };
  socket.send(JSON.stringify({ event: "wrappedEvent", payload }));
}

function broadcast(message) {
  for (const sessionId of sessionIds) sendToDebugger(sessionId, message);
}

function callHost(name, ...values) {
  const escapeUnit = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  hermes.stdin.write(`void ${name}(...${JSON.stringify(values).replace(/[^ -~]/g, escapeUnit)})\n`);
}

/** As on iOS, the runtime exists before its bundle. A reload lets the debugger in first. */
async function startRuntime(isReload) {
  hermes?.stdin.end();
  hermes?.stdout.removeAllListeners("data").resume();
  hermes = spawn(program, ["-w", "-Xmicrotask-queue", "-prompt="], { stdio: ["pipe", "pipe", "inherit"] });
  createInterface({ input: hermes.stdout }).on("line", (line) => {
    if (!line.startsWith("{")) return;
    const { sessionId, ...message } = JSON.parse(line);
    if (message.isReloadRequested) startRuntime(true);
    else if (sessionId) sendToDebugger(sessionId, message);
    else broadcast(message);
  });
  callHost("(0, eval)", readFileSync(new URL("host.js", import.meta.url), "utf8"));
  if (isReload) {
    broadcast({ method: "Runtime.executionContextsCleared" });
    await new Promise((resolve) => {
      onProbeInjected = resolve;
    });
  }
  callHost("nativeHost.runBundle", await (await fetch(bundleUrl)).text(), bundleUrl);
}

socket.on("message", (data) => {
  const { event, payload } = JSON.parse(String(data));
  if (event === "getPages") {
    const capabilities = { nativePageReloads: true, supportsMultipleDebuggers: true };
    const page = { id: "1", title: "bare", description: "React Native Bridgeless", app: "bare", capabilities };
    socket.send(JSON.stringify({ event, payload: [page] }));
  }
  if (event === "connect") sessionIds.add(payload.sessionId);
  if (event === "disconnect") sessionIds.delete(payload.sessionId);
  if (event !== "wrappedEvent") return;
  const { id, method, params } = JSON.parse(payload.wrappedEvent);
  if (method === "Runtime.enable") return sendToDebugger(payload.sessionId, { id, result: {} });
  if (method !== "Runtime.evaluate")
    return sendToDebugger(payload.sessionId, { id, error: { message: "unsupported" } });
  callHost("nativeHost.evaluate", params.expression, id, payload.sessionId);
  if (params.expression.includes("function start(")) onProbeInjected();
});
socket.on("close", () => process.exit());
process.stdin.on("end", () => process.exit()).resume();
setInterval(() => callHost("nativeHost.runTimers"), 16);
await startRuntime(false);
