// The TypeScript SDK as a stdio host of `mcp-grant proxy`, which is the official suite's client.
// Every scenario gets the same treatment: use all that the server offers, and accept whatever it asks.

import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { binary } from "../user.mjs";

const home = mkdtempSync(join(tmpdir(), "interop-"));
process.on("exit", () => rmSync(home, { recursive: true, force: true }));
writeFileSync(join(home, "config.yaml"), JSON.stringify({ mcp_servers: { suite: { url: process.argv[2] } } }));

const mode = process.env.MCP_CONFORMANCE_PROTOCOL_VERSION > "2025-11-25" ? "auto" : "legacy";
const capabilities = { elicitation: { form: { applyDefaults: true } } };
const host = new Client({ name: "host", version: "1" }, { capabilities, versionNegotiation: { mode } });
host.setRequestHandler("elicitation/create", ({ params }) => ({
  action: "accept",
  content: sample(params.requestedSchema),
}));
await host.connect(
  new StdioClientTransport({ command: binary("mcp-grant"), args: ["proxy", "suite", "--home", home] }),
);

const offers = host.getServerCapabilities();
const { tools } = offers.tools ? await host.listTools() : { tools: [] };
const { toolCalls } = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const calls = toolCalls ?? tools.map(({ name, inputSchema }) => ({ name, arguments: sample(inputSchema) }));
for (const call of calls) await host.callTool(call).catch((error) => console.log(`${call.name}: ${error.message}`));
for (const { uri } of offers.resources ? (await host.listResources()).resources : []) await host.readResource({ uri });
for (const { name } of offers.prompts ? (await host.listPrompts()).prompts : []) await host.getPrompt({ name });
await host.close();
console.log(`tools called: ${calls.length}`);

/** A value for each required member that has no default. */
function sample({ properties = {}, required = [] }) {
  const values = { string: "text", number: 2, integer: 2, boolean: true };
  const missing = required.filter((name) => properties[name]?.default === undefined);
  return Object.fromEntries(missing.map((name) => [name, values[properties[name]?.type] ?? {}]));
}
