// An agent that implements version 1 of the Agent Client Protocol and follows a script, its only argument.
// It stores its sessions, and logs each prompt, in ~/.scripted-agent.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { appendFileSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import { createInterface } from "node:readline";

/**
 * @typedef {object} Script
 * @property {"resume" | "load"} [sessions] How a session is opened again.
 * @property {string} [loginFile] Sessions need a login while this file is missing.
 * @property {{when?: string, steps: Record<string, any>[]}[]} turns A prompt selects the first whose `when` it contains.
 */

/** @type {Script} */
const script = JSON.parse(process.argv[2]);
const stateDirectory = join(homedir(), ".scripted-agent");
mkdirSync(stateDirectory, { recursive: true });

/** One end of a JSON-RPC connection, whose `handlers` are keyed by method. */
function createPeer(input, output, handlers) {
  const pendingRequests = new Map();
  const send = (message) => output.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  createInterface({ input }).on("line", async (line) => {
    const message = JSON.parse(line);
    const { id, method, params } = message;
    if (method === undefined) return pendingRequests.get(id)(message);
    if (id === undefined) return;
    try {
      if (!handlers[method]) throw { code: -32601, message: "Method not found" };
      send({ id, result: await handlers[method](params) });
    } catch (error) {
      send({ id, error: { code: Number.isInteger(error.code) ? error.code : -32603, message: error.message } });
    }
  });
  const request = (method, params) =>
    new Promise((resolve) => {
      const id = randomUUID();
      pendingRequests.set(id, resolve);
      send({ id, method, params });
    });
  return { send, request };
}

let session;

const sendUpdate = (update) => client.send({ method: "session/update", params: { sessionId: session.id, update } });
const createText = (text) => ({ type: "text", text });

/** Sends `text` as one chunk per word. */
function sendMessage(text) {
  for (const word of text.split(/(?= )/)) {
    sendUpdate({ sessionUpdate: "agent_message_chunk", content: createText(word) });
  }
}

async function openSession(id, { cwd, mcpServers }) {
  if (script.loginFile && !existsSync(script.loginFile)) throw { code: -32000, message: "Authentication required" };
  const [{ command, args, env }] = mcpServers;
  assert(isAbsolute(cwd) && isAbsolute(command) && Array.isArray(env));
  // Real agents pass few variables on.
  const child = spawn(command, args, { env: { PATH: process.env.PATH }, stdio: ["pipe", "pipe", "inherit"] });
  const server = createPeer(child.stdout, child.stdin, {});
  const clientInfo = { name: "scripted", version: "1" };
  await server.request("initialize", { protocolVersion: "2025-06-18", capabilities: {}, clientInfo });
  server.send({ method: "notifications/initialized" });
  session = { id, cwd, server, file: join(stateDirectory, id) };
}

async function reopenSession(params, method) {
  if (script.sessions !== method) throw { code: -32601, message: "Method not found" };
  if (!existsSync(join(stateDirectory, params.sessionId))) throw { code: -32002, message: "Resource not found" };
  await openSession(params.sessionId, params);
  if (method === "load") sendMessage(readFileSync(session.file, "utf8"));
  return {};
}

/** Asks for permission, and reports the call. `execute` returns its output. */
async function callTool(fields, execute) {
  const toolCall = { toolCallId: randomUUID(), ...fields };
  sendUpdate({ sessionUpdate: "tool_call", status: "pending", ...toolCall });
  const options = ["reject_once", "allow_always", "allow_once"].map((kind) => ({ optionId: kind, name: kind, kind }));
  const { result } = await client.request("session/request_permission", { sessionId: session.id, toolCall, options });
  const update = { sessionUpdate: "tool_call_update", toolCallId: toolCall.toolCallId };
  if (result.outcome.optionId !== "allow_once") return sendUpdate({ ...update, status: "failed" });
  sendUpdate({ ...update, status: "in_progress" });
  sendUpdate({ ...update, status: "completed", content: [{ type: "content", content: createText(await execute()) }] });
}

const stepHandlers = {
  say(text) {
    appendFileSync(session.file, text);
    sendMessage(text);
  },
  shell: (command) =>
    callTool({ title: command, kind: "execute", rawInput: { command } }, () => {
      const { stdout, stderr } = spawnSync("sh", ["-c", command], { cwd: session.cwd });
      return `${stdout}${stderr}`;
    }),
  finish: (summary) =>
    callTool({ title: "execbro_finish" }, async () => {
      const params = { name: "finish", arguments: { outcome: "done", summary } };
      return (await session.server.request("tools/call", params)).result.content[0].text;
    }),
  tool: (title) => callTool({ title }, () => "The tool ran."),
  async request(method) {
    const { error } = await client.request(method, { sessionId: session.id, path: "/" });
    assert.equal(error.code, -32601);
  },
  cost: (amount) => sendUpdate({ sessionUpdate: "usage_update", used: 1, size: 9, cost: { amount, currency: "USD" } }),
  print: (text) => new Promise((resolve) => process.stdout.write(text, resolve)),
  exit: (code) => process.exit(code),
  hang: () => new Promise(() => {}),
};

const client = createPeer(process.stdin, process.stdout, {
  initialize({ protocolVersion }) {
    assert.equal(protocolVersion, 1);
    const sessionCapabilities = script.sessions === "resume" ? { resume: {} } : {};
    return { protocolVersion, agentCapabilities: { loadSession: script.sessions === "load", sessionCapabilities } };
  },
  async "session/new"(params) {
    await openSession(randomUUID(), params);
    writeFileSync(session.file, "");
    return { sessionId: session.id };
  },
  "session/load": (params) => reopenSession(params, "load"),
  "session/resume": (params) => reopenSession(params, "resume"),
  async "session/prompt"({ sessionId, prompt: [{ text }] }) {
    assert.equal(sessionId, session.id);
    appendFileSync(join(stateDirectory, "prompts"), `${JSON.stringify(text)}\n`);
    for (const step of script.turns.find((turn) => text.includes(turn.when ?? "")).steps) {
      const [[name, argument]] = Object.entries(step);
      await stepHandlers[name](argument);
    }
    return { stopReason: "end_turn" };
  },
});
process.stdin.on("end", () => process.exit());
