// An MCP client that lives in a web page, so that a real browser makes its requests.

import { once } from "node:events";
import { createServer } from "node:http";

/** A page on another origin. */
export async function elsewhere(t) {
  const server = createServer((_, response) => response.end("elsewhere")).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}/`;
}

// RFC 7636, appendix B.
const VERIFIER = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
export const CHALLENGE = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

/** Logs in from `page`, knowing only the MCP URL, and `client` where the issuer has no registration. */
export async function logIn(page, mcpUrl, client) {
  const send = (url, headers, body) =>
    page.evaluate(
      async ([url, headers, body]) => {
        const reply = await fetch(url, { method: body ? "POST" : "GET", headers, body });
        return { status: reply.status, challenge: reply.headers.get("www-authenticate"), json: await reply.json() };
      },
      [url, { accept: "application/json, text/event-stream", ...headers }, body],
    );
  const json = { "content-type": "application/json" };
  const call = (token) => {
    const message = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "whoami" } };
    return send(mcpUrl, { ...json, ...(token && { authorization: `Bearer ${token}` }) }, JSON.stringify(message));
  };

  const { resource, authorization_servers } = (await send((await call()).challenge.match(/metadata="(.*?)"/)[1])).json;
  const metadata = (await send(new URL("/.well-known/oauth-authorization-server", authorization_servers[0]).href)).json;
  const redirect_uri = page.url();
  const grant_types = ["authorization_code", "refresh_token"];
  const application = JSON.stringify({
    redirect_uris: [redirect_uri],
    grant_types,
    token_endpoint_auth_method: "none",
  });
  const identity = client ?? {
    client_id: (await send(metadata.registration_endpoint, json, application)).json.client_id,
  };
  const token = async (fields) => {
    const form = new URLSearchParams({ ...fields, ...identity, resource }).toString();
    return (await send(metadata.token_endpoint, { "content-type": "application/x-www-form-urlencoded" }, form)).json;
  };

  const pkce = { code_challenge: CHALLENGE, code_challenge_method: "S256" };
  const request = { response_type: "code", client_id: identity.client_id, redirect_uri, resource, state: "s", ...pkce };
  await page.goto(`${metadata.authorization_endpoint}?${new URLSearchParams(request)}`);
  const code = new URL(page.url()).searchParams.get("code");
  return {
    tokens: await token({ grant_type: "authorization_code", code, code_verifier: VERIFIER, redirect_uri }),
    refresh: (refresh_token) => token({ grant_type: "refresh_token", refresh_token }),
    // With no session, a good token gets 400.
    isAccepted: async (accessToken) => (await call(accessToken)).status === 400,
  };
}
