// One login in a Hermes home, which Hermes 0.19.0 and `mcp-grant` take turns to use and to refresh.

import assert from "node:assert/strict";
import { test } from "node:test";
import { serve } from "./lab.mjs";
import { built, output, run, User } from "./user.mjs";

const HERMES = built("interop/hermes/bin/hermes");

test("Hermes uses and refreshes a login by mcp-grant", async (t) => {
  const { lab, user } = await sharedHome(t);
  await user.logIn();
  await takeTurns(lab, user);
});

const WORLDS = {
  "": [],
  ", whose issuer is listed under another identifier": [
    "issuer.path='/tenant'",
    "authorize.iss='omitted'",
    "authorize.iss-advertised=false",
    "patches=[{endpoint='server-metadata', when.outcome='accepted', members.issuer='{a}'}]",
  ],
};

for (const [remark, world] of Object.entries(WORLDS)) {
  test(`mcp-grant uses and refreshes a login by Hermes${remark}`, async (t) => {
    const { lab, user } = await sharedHome(t, ...world);
    // Hermes logs in only from a terminal.
    const inTerminal = ["-qec", `'${HERMES}' mcp login lab`, "/dev/null"];
    output(await run("script", inTerminal, { env: user.env, browse: fetch }));
    await takeTurns(lab, user);
  });
}

async function sharedHome(t, ...world) {
  const lab = await serve(t, ...world);
  const user = new User(t, lab.url);
  Object.assign(user.env, { HERMES_HOME: user.home, BROWSER: "true", DO_NOT_TRACK: "1" });
  return { lab, user };
}

/** The server numbers its tokens, and ends the grant if a spent refresh token comes back. */
async function takeTurns(lab, user) {
  await hermesCalls(user);
  assert.equal(await user.whoami(), "AT1@A");

  await lab.expire();
  assert.equal(await user.whoami(), "AT2@A");
  const ours = user.tokens().refresh_token;
  await hermesCalls(user);
  assert.equal(user.tokens().refresh_token, ours);

  // Hermes refreshes by the clock alone.
  await lab.expire();
  user.outliveToken();
  await hermesCalls(user);
  assert.notEqual(user.tokens().refresh_token, ours);
  assert.equal(await user.whoami(), "AT3@A");

  await lab.expire();
  assert.equal(await user.whoami(), "AT4@A");
}

/** It exits with 0 even when it fails. */
async function hermesCalls(user) {
  assert.match(output(await run(HERMES, ["mcp", "test", "lab"], { env: user.env })), /whoami/);
}
