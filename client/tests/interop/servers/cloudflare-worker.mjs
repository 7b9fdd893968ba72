// The Worker of cloudflare.mjs. Its user consents at once.

import { OAuthProvider } from "./provider.js";

async function authorize(request, { OAUTH_PROVIDER: provider }) {
  if (new URL(request.url).pathname !== "/authorize") return new Response(null, { status: 404 });
  const asked = await provider.parseAuthRequest(request);
  const grant = { request: asked, userId: "ada", metadata: {}, scope: asked.scope, props: {} };
  return Response.redirect((await provider.completeAuthorization(grant)).redirectTo);
}

async function mcp(request) {
  if (request.method !== "POST") return new Response(null, { status: 405 });
  const { id, method } = await request.json();
  const result = {
    initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "w", version: "1" } },
    "tools/list": { tools: [{ name: "whoami", inputSchema: { type: "object" } }] },
    "tools/call": { content: [{ type: "text", text: "ada" }] },
  }[method];
  if (id === undefined) return new Response(null, { status: 202 });
  return Response.json({ jsonrpc: "2.0", id, ...(result ? { result } : { error: { code: -32601, message: method } }) });
}

const options = {
  apiRoute: "/mcp",
  apiHandler: { fetch: mcp },
  defaultHandler: { fetch: authorize },
  authorizeEndpoint: "/authorize",
  tokenEndpoint: "/token",
  clientRegistrationEndpoint: "/register",
};

export default {
  fetch(request, env, context) {
    const { origin } = new URL(request.url);
    const resourceMetadata = { resource: `${origin}/mcp`, authorization_servers: [origin] };
    return new OAuthProvider({ ...options, resourceMetadata }).fetch(request, env, context);
  },
};
