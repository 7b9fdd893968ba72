// better-auth with its MCP plugin, in front of the TypeScript SDK's server. It prints its MCP URL.

import { once } from "node:events";
import { createServer } from "node:http";
import { DatabaseSync } from "node:sqlite";
import { mcp, requireMcpAuth } from "@better-auth/mcp";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { betterAuth } from "better-auth";
import { getMigrations } from "better-auth/db/migration";
import { jwt } from "better-auth/plugins";

const listener = createServer().listen(0, "127.0.0.1");
await once(listener, "listening");
const origin = `http://127.0.0.1:${listener.address().port}`;
const resource = `${origin}/mcp`;
const registration = { allowDynamicClientRegistration: true, allowUnauthenticatedClientRegistration: true };
const options = {
  baseURL: origin,
  secret: crypto.randomUUID(),
  database: new DatabaseSync(":memory:"),
  telemetry: { enabled: false },
  emailAndPassword: { enabled: true },
  plugins: [jwt(), mcp({ loginPage: "/login", consentPage: "/consent", resource, ...registration })],
};
await (await getMigrations(options)).runMigrations();
const auth = betterAuth(options);
const ada = { name: "ada", email: "ada@example.com", password: crypto.randomUUID() };
await auth.api.signUpEmail({ body: ada });

/** Does what the script of a login or consent page would. */
async function answer(request, endpoint, fields) {
  const headers = { "content-type": "application/json", origin, cookie: request.headers.get("cookie") ?? "" };
  const body = JSON.stringify({ ...fields, oauth_query: new URL(request.url).search.slice(1) });
  const reply = await auth.handler(new Request(`${origin}/api/auth/${endpoint}`, { method: "POST", headers, body }));
  const location = reply.headers.get("location") ?? (await reply.json()).url;
  const cookies = reply.headers.getSetCookie().map((cookie) => ["set-cookie", cookie]);
  return new Response(null, { status: 302, headers: [["location", location], ...cookies] });
}

const tools = createMcpHandler(() => {
  const server = new McpServer({ name: "sdk-server", version: "1" });
  server.registerTool("whoami", {}, () => ({ content: [{ type: "text", text: "ada" }] }));
  return server;
});
const routes = {
  "/login": (request) => answer(request, "sign-in/email", ada),
  "/consent": (request) => answer(request, "oauth2/consent", { accept: true }),
  "/mcp": requireMcpAuth(auth, (request) => tools.fetch(request), { resource }),
};
const route = (request) => (routes[new URL(request.url).pathname] ?? auth.handler)(request);
listener.on("request", toNodeHandler({ fetch: route }));
console.log(resource);
