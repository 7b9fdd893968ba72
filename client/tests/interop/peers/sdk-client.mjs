// The TypeScript SDK as the official suite's client, for the benchmark: it logs in when asked, and calls each tool.

import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const MOST_LOGINS = 3;
const { client_id, client_secret } = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const redirectUrl = "http://127.0.0.1:3000/callback";
const kept = { client: client_id && { client_id, client_secret } };
const keeper = (name) => (value) => void Object.assign(kept, { [name]: value });
const authProvider = {
  redirectUrl,
  clientMetadataUrl: "https://conformance-test.local/client-metadata.json",
  clientMetadata: { client_name: "bench", redirect_uris: [redirectUrl] },
  clientInformation: () => kept.client,
  saveClientInformation: keeper("client"),
  tokens: () => kept.tokens,
  saveTokens: keeper("tokens"),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: keeper("verifier"),
  redirectToAuthorization: keeper("authorization"),
};

for (let logins = 0; logins <= MOST_LOGINS; logins++) {
  const transport = new StreamableHTTPClientTransport(new URL(process.argv[2]), { authProvider });
  const client = new Client({ name: "bench", version: "1" }, { versionNegotiation: { mode: "auto" } });
  try {
    await client.connect(transport);
    for (const { name } of (await client.listTools()).tools) await client.callTool({ name, arguments: {} });
    process.exit(0);
  } catch (error) {
    if (!(error instanceof UnauthorizedError)) throw error;
    // The suite's issuers consent at once, so one GET does for a browser.
    const consent = await fetch(kept.authorization, { redirect: "manual" });
    await transport.finishAuth(new URL(consent.headers.get("location")).searchParams);
  }
}
process.exit(1);
