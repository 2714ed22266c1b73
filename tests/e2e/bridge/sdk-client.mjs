// Lists and calls a server's tools with the official SDK, and prints what it saw.

import { createRequire } from "node:module";

const installed = createRequire(`${process.env.TEST_TOOLS}/`);
const { Client } = installed("@modelcontextprotocol/client");
const { StdioClientTransport } = installed("@modelcontextprotocol/client/stdio");

const [command, mode] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
await client.connect(new StdioClientTransport({ command, args: ["mcp"], env: process.env }));
const seen = {
  version: client.getNegotiatedProtocolVersion(),
  instructions: client.getInstructions(),
  tools: (await client.listTools()).tools.length,
  guide: (await client.callTool({ name: "get_usage_guide", arguments: {} })).content[0].text,
};
console.log(JSON.stringify(seen));
await client.close();
