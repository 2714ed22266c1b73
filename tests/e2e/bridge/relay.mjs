// Stands between a client and `execbro mcp`, and notes the methods that reach the server. In the mode `old` it
// turns the new handshake away, so that the client falls back to the old one.

import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";

const [command, mode] = process.argv.slice(2);
const server = spawn(command, ["mcp"], { stdio: ["pipe", "pipe", "inherit"] });
server.stdout.pipe(process.stdout);
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method } = JSON.parse(line);
  if (mode === "old" && method === "server/discover") {
    console.log(JSON.stringify({ jsonrpc: "2.0", id, error: { code: -32601, message: method } }));
  } else {
    appendFileSync(`${process.env.LAB}/marks/methods`, `${method}\n`);
    server.stdin.write(`${line}\n`);
  }
}
server.stdin.end();
