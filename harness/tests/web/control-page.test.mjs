// The page of `grantlab serve`, and its consent page. `SCREENSHOTS=DIR` saves a picture of each.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { launch } from "./browser.mjs";
import { initialize, serve } from "./server.mjs";

const browser = await launch();
after(() => browser.close());

async function open(t, url) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 720 } });
  t.after(() => page.close());
  await page.goto(url);
  return page;
}

async function press(page, name) {
  const answered = page.waitForResponse((response) => response.request().method() === "POST");
  await page.getByRole("button", { name, exact: true }).click();
  return (await answered).json();
}

/** A page on another origin. */
async function elsewhere(t) {
  const server = createServer((_, response) => response.end("elsewhere")).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}/`;
}

const shown = (page, kind, hasText) => page.locator(`tr.${kind}`, { hasText }).first().waitFor();
const picture = (page, name) =>
  process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}` });

test("the buttons drive the server, and the timeline shows a race as it happens", async (t) => {
  const lab = await serve(t);
  const page = await open(t, lab.control_url);
  const { access_token, refresh_token, client_id } = await press(page, "Mint");
  const body = new URLSearchParams({ grant_type: "refresh_token", refresh_token, client_id, resource: lab.mcp_url });
  const refresh = () => fetch(`${lab.issuer}/oauth/token`, { method: "POST", body }).then((reply) => reply.json());

  assert.equal(await initialize(lab.mcp_url, access_token), 200);
  await press(page, "Expire access tokens");
  assert.equal(await initialize(lab.mcp_url, access_token), 401);

  await press(page, "Hold");
  const held = refresh();
  await shown(page, "held", "refresh RT1@A");
  await press(page, "Release all");
  assert.equal(await initialize(lab.mcp_url, (await held).access_token), 200);
  await refresh();
  await shown(page, "violation", "fence.no-replay");

  await press(page, "Migrate");
  await shown(page, "event", "issuer B");
  await page.getByPlaceholder("token.lifetime=5").fill("token.lifetme=5");
  await press(page, "Set");
  await page.getByText("did you mean `lifetime`").waitFor();
  await page.getByPlaceholder("token.lifetime=5").fill("bare-401");
  await press(page, "Set");
  await page.locator("dd", { hasText: "bare-401" }).waitFor();
  await picture(page, "control.png");
  assert.doesNotMatch(await page.locator("main").innerText(), /glab_/);

  await press(page, "Reset everything");
  await page.getByText("violations: 0").waitFor();
});

test("a client's text stays text", async (t) => {
  const lab = await serve(t);
  const page = await open(t, lab.control_url);
  const method = "<img src=x onerror=alert(1)>";
  await fetch(lab.mcp_url, { method: "POST", body: JSON.stringify({ jsonrpc: "2.0", id: 1, method }) });
  await shown(page, "refused", method);
  assert.equal(await page.locator("img").count(), 0);
});

test("a foreign page cannot drive the server", async (t) => {
  const lab = await serve(t);
  const { access_token } = await (await fetch(`${lab.control_url}/mint`, { method: "POST" })).json();
  const page = await open(t, await elsewhere(t));
  await page.evaluate((url) => fetch(url, { method: "POST", mode: "no-cors" }), `${lab.control_url}/expire`);
  assert.equal(await initialize(lab.mcp_url, access_token), 200);
});

test("the consent page sends the user's answer to the client", async (t) => {
  const lab = await serve(t, "--set", "authorize.consent=page", "--set", "registration.clients=[{}]");
  const request = new URLSearchParams({
    response_type: "code",
    client_id: lab.client.id,
    redirect_uri: await elsewhere(t),
    code_challenge: "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM",
    code_challenge_method: "S256",
  });
  for (const [name, parameter] of [
    ["Allow", "code"],
    ["Deny", "error"],
  ]) {
    const page = await open(t, `${lab.issuer}/oauth/authorize?${request}`);
    await picture(page, "consent.png");
    await page.getByRole("button", { name }).click();
    await page.waitForURL((url) => url.searchParams.has(parameter));
  }
});
