// oidc-provider with rotating refresh tokens, for the benchmark. `POST /mint` gives a grant with no login.

import { createServer } from "node:http";
import Provider from "oidc-provider";

const port = Number(process.argv[2]);
const clientId = "bench";
const provider = new Provider(`http://127.0.0.1:${port}`, {
  rotateRefreshToken: true,
  clients: [
    {
      client_id: clientId,
      token_endpoint_auth_method: "none",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/callback"],
    },
  ],
});

/** With no `openid` scope, so that a refresh signs no ID token. */
async function mint() {
  const [accountId, scope] = ["ada", "offline_access"];
  const grant = new provider.Grant({ accountId, clientId });
  grant.addOIDCScope(scope);
  const [grantId, client] = [await grant.save(), await provider.Client.find(clientId)];
  const token = new provider.RefreshToken({ accountId, client, grantId, scope, gty: "authorization_code" });
  return JSON.stringify({ client_id: clientId, refresh_token: await token.save() });
}

const answer = provider.callback();
createServer(async (request, response) => {
  if (request.url === "/mint") response.end(await mint());
  else answer(request, response);
}).listen(port, "127.0.0.1");
