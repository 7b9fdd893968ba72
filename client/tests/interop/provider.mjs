// A deployment with none of our code in it: oidc-provider as the issuer, and an MCP server on the TypeScript SDK.

import { once } from "node:events";
import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import * as mcp from "@modelcontextprotocol/server";
import Provider, { errors } from "oidc-provider";

// oidc-provider remarks on each of its development defaults, which are just what is wanted here.
console.warn = console.info = () => {};

/** `legacy` is the SDK's option: with "reject" the server speaks only 2026-07-28. */
export async function deploy(t, legacy) {
  const [issuer, resource] = await Promise.all([listen(t), listen(t)]);
  const url = new URL("/mcp", resource.origin);
  const provider = new Provider(issuer.origin, configuration(url));
  const deployment = { url: url.href, issuer: issuer.origin, provider, grants: [], refusals: [], beforeToken() {} };
  provider.on("grant.success", (context) => deployment.grants.push(context.oidc.params.grant_type));
  provider.on("grant.error", (_, error) => deployment.refusals.push(error.error_detail ?? error.message));
  const answer = provider.callback();
  issuer.server.on("request", async (request, response) => {
    if (request.url === "/token") await deployment.beforeToken();
    answer(request, response);
  });

  const oauthMetadata = await (await fetch(`${issuer.origin}/.well-known/openid-configuration`)).json();
  const metadata = { oauthMetadata, resourceServerUrl: url, scopesSupported: ["tools"] };
  const gate = mcp.requireBearerAuth({
    verifier: { verifyAccessToken: (token) => verify(provider, token) },
    requiredScopes: ["tools"],
    expectedResource: url,
    resourceMetadataUrl: mcp.getOAuthProtectedResourceMetadataUrl(url),
  });
  const handler = mcp.createMcpHandler(tools, { legacy });
  const guarded = async (request) => {
    const authInfo = mcp.oauthMetadataResponse(request, metadata) ?? (await gate(request));
    return authInfo instanceof Response ? authInfo : handler.fetch(request, { authInfo });
  };
  resource.server.on("request", toNodeHandler({ fetch: guarded }));
  return deployment;
}

function configuration(url) {
  return {
    scopes: ["openid", "offline_access", "tools"],
    rotateRefreshToken: true,
    features: {
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo(_, indicator) {
          if (indicator !== url.href) throw new errors.InvalidTarget();
          return { scope: "tools", accessTokenFormat: "opaque" };
        },
      },
    },
  };
}

async function verify(provider, token) {
  const found = await provider.AccessToken.find(token);
  if (!found) throw new mcp.OAuthError(mcp.OAuthErrorCode.InvalidToken, "unknown token");
  const { clientId, scopes, exp, aud, accountId } = found;
  return { token, clientId, scopes: [...scopes], expiresAt: exp, resource: new URL(aud), extra: { accountId } };
}

function tools({ authInfo }) {
  const server = new mcp.McpServer({ name: "sdk-server", version: "1" });
  server.registerTool("whoami", {}, () => ({ content: [{ type: "text", text: authInfo.extra.accountId }] }));
  return server;
}

async function listen(t) {
  const server = createServer().listen(0, "127.0.0.1");
  t.after(() => server.close().closeAllConnections());
  await once(server, "listening");
  return { server, origin: `http://127.0.0.1:${server.address().port}` };
}
