// An OAuth library that shares nothing with grantlab goes through each flow.

import assert from "node:assert/strict";
import { test } from "node:test";
import * as jose from "jose";
import * as oauth from "openid-client";
import { initialize, serve } from "./server.mjs";

const redirect_uri = "http://127.0.0.1:7/callback";
const DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code";

function register(lab, metadata, authentication, algorithm = "oidc") {
  const execute = [oauth.allowInsecureRequests, oauth.enableNonRepudiationChecks];
  return oauth.dynamicClientRegistration(new URL(lab.issuer), metadata, authentication, { execute, algorithm });
}

async function logIn(lab, resource) {
  const grant_types = ["authorization_code", "refresh_token"];
  const metadata = { redirect_uris: [redirect_uri], grant_types, token_endpoint_auth_method: "none" };
  const client = await register(lab, metadata, oauth.None());
  const [verifier, state, nonce] = [oauth.randomPKCECodeVerifier(), oauth.randomState(), oauth.randomNonce()];
  const url = oauth.buildAuthorizationUrl(client, {
    redirect_uri,
    resource,
    state,
    nonce,
    scope: "openid mcp:read",
    code_challenge: await oauth.calculatePKCECodeChallenge(verifier),
    code_challenge_method: "S256",
  });
  const callback = new URL((await fetch(url, { redirect: "manual" })).headers.get("location"));
  const checks = { pkceCodeVerifier: verifier, expectedState: state, expectedNonce: nonce };
  return [client, await oauth.authorizationCodeGrant(client, callback, checks, { resource })];
}

test("the code flow gives a verified ID token, and a refresh token that works once", async (t) => {
  const lab = await serve(t);
  const [client, first] = await logIn(lab, lab.mcp_url);
  assert.equal(first.claims().iss, lab.issuer);

  const second = await oauth.refreshTokenGrant(client, first.refresh_token, { resource: lab.mcp_url });
  assert.equal(await initialize(lab.mcp_url, second.access_token), 200);
  assert.equal((await oauth.tokenIntrospection(client, second.access_token)).active, true);

  await assert.rejects(oauth.refreshTokenGrant(client, first.refresh_token), { error: "invalid_grant" });
  assert.equal(await initialize(lab.mcp_url, second.access_token), 401);
});

test("revocation ends a grant, under a tenant's path too", async (t) => {
  const lab = await serve(t, "--set", "issuer.path=/t1");
  const [client, tokens] = await logIn(lab, lab.mcp_url);
  await oauth.tokenRevocation(client, tokens.refresh_token);
  assert.equal(await initialize(lab.mcp_url, tokens.access_token), 401);
});

test("the device flow", async (t) => {
  const lab = await serve(t);
  const metadata = { grant_types: [DEVICE_GRANT], token_endpoint_auth_method: "none" };
  const client = await register(lab, metadata, oauth.None(), "oauth2");
  const device = await oauth.initiateDeviceAuthorization(client, { resource: lab.mcp_url });
  await fetch(device.verification_uri_complete);
  const tokens = await oauth.pollDeviceAuthorizationGrant(client, device);
  assert.equal(await initialize(lab.mcp_url, tokens.access_token), 200);
});

test("client credentials, by each method", async (t) => {
  const lab = await serve(t);
  const { privateKey, publicKey } = await jose.generateKeyPair("RS256");
  const jwks = { keys: [await jose.exportJWK(publicKey)] };
  for (const [token_endpoint_auth_method, authentication] of [
    ["client_secret_basic", oauth.ClientSecretBasic()],
    ["client_secret_post", oauth.ClientSecretPost()],
    ["private_key_jwt", oauth.PrivateKeyJwt(privateKey)],
  ]) {
    const metadata = { grant_types: ["client_credentials"], token_endpoint_auth_method, jwks };
    const client = await register(lab, metadata, authentication);
    const tokens = await oauth.clientCredentialsGrant(client, { resource: lab.mcp_url });
    assert.equal(await initialize(lab.mcp_url, tokens.access_token), 200, token_endpoint_auth_method);
  }
});

test("standing alone, it issues JWTs that another server can verify", async (t) => {
  const audience = "https://mine.test/mcp";
  const lab = await serve(t, "--resource", audience);
  const [client, tokens] = await logIn(lab, audience);
  const keys = jose.createRemoteJWKSet(new URL(client.serverMetadata().jwks_uri));
  const { payload } = await jose.jwtVerify(tokens.access_token, keys, { issuer: lab.issuer, audience, typ: "at+jwt" });
  assert.equal(payload.scope, "openid mcp:read");
});
