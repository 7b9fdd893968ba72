// The page of `grantlab serve`, and its consent page. `SCREENSHOTS=DIR` saves a picture of each.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch } from "./browser.mjs";
import { CHALLENGE, elsewhere, logIn } from "./page-client.mjs";
import { initialize, serve } from "./server.mjs";

const browser = await launch();
after(() => browser.close());

async function open(t, url, viewport = { width: 1280, height: 720 }) {
  const page = await browser.newPage({ viewport });
  t.after(() => page.close());
  await page.goto(url);
  return page;
}

async function press(page, name) {
  const answered = page.waitForResponse((response) => response.request().method() === "POST");
  await page.getByRole("button", { name, exact: true }).click();
  return (await answered).json();
}

const fact = (page, name) => page.locator(`dt:text-is("${name}") + dd`);

async function switchTo(page, vendor) {
  await page.getByLabel("Vendor", { exact: true }).selectOption(vendor);
  await press(page, "Switch");
  await fact(page, "Behaviour").getByText(vendor, { exact: true }).waitFor();
}

async function isInView(locator) {
  await locator.waitFor();
  return locator.evaluate((node) => {
    const { left, top } = node.getBoundingClientRect();
    return node.contains(document.elementFromPoint(left + 4, top + 8));
  });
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
  await page.getByText("Nothing yet").waitFor();
  assert.equal(await page.locator("tr").count(), 0);
});

test("after each switch of vendor, a client logs in with what the page shows", async (t) => {
  const lab = await serve(t, "--vendor", "figma", "--set", "token.rotation=echo");
  const [page, home] = [await open(t, lab.control_url), await elsewhere(t)];
  const logInAsShown = async (client) => {
    const { tokens, isAccepted } = await logIn(await open(t, home), await fact(page, "MCP URL").innerText(), client);
    assert.ok(await isAccepted(tokens.access_token));
    return tokens;
  };

  await switchTo(page, "linear");
  assert.equal((await logInAsShown()).token_type, "bearer");

  await switchTo(page, "google");
  assert.notEqual(await fact(page, "MCP URL").innerText(), lab.mcp_url);
  await logInAsShown();

  await switchTo(page, "github");
  assert.doesNotMatch(await page.content(), /lab-client-secret/);
  await page.getByRole("button", { name: "Show" }).click();
  const [client_id, client_secret] = await Promise.all(
    ["id", "secret"].map((it) => fact(page, `Client ${it}`).innerText()),
  );
  await logInAsShown({ client_id, client_secret });

  await press(page, "Remove github");
  await page.getByText("follows the specifications").waitFor();
  await press(page, "Migrate");
  await fact(page, "Issuer").filter({ hasNotText: lab.issuer }).waitFor();
  await logInAsShown();
});

test("a held token that is sent twice is a violation, which a flood does not hide", async (t) => {
  const lab = await serve(t);
  const page = await open(t, lab.control_url);
  const { tokens, refresh } = await logIn(await open(t, await elsewhere(t)), lab.mcp_url);
  await page.getByLabel("Where the gate stands").selectOption("after-commit");
  await press(page, "Hold");
  await page.reload();
  await page.getByText("Gate: hold each refresh request after the server acts.").waitFor();

  const both = Promise.all([refresh(tokens.refresh_token), refresh(tokens.refresh_token)]);
  await page.getByText("held: 2").waitFor();
  await page.getByPlaceholder("token.lifetime=5").fill("token.lifetime=60");
  await press(page, "Set");
  await shown(page, "event", "the behaviour is now token.lifetime=60");
  await press(page, "Release all");
  assert.deepEqual((await both).map((reply) => reply.error).sort(), ["invalid_grant", undefined]);
  await shown(page, "violation", "fence.no-replay");
  assert.equal(await page.locator("#gates").innerText(), "");

  for (let sent = 0; sent < 2000; sent += 100) {
    await Promise.all(Array.from({ length: 100 }, async () => (await fetch(`${lab.issuer}/oauth/jwks`)).text()));
  }
  await page.locator("tr.violation", { hasText: "fence.no-replay" }).waitFor({ state: "detached" });
  assert.ok(await isInView(page.getByRole("listitem").filter({ hasText: "fence.no-replay" })));
});

test("the page follows a new server on the same port", async (t) => {
  const first = await serve(t);
  const page = await open(t, first.control_url);
  await press(page, "Mint");
  await shown(page, "event", "minted");
  await first.stop();
  await page.getByText("the server has stopped").waitFor();
  const second = await serve(t, "--control-port", new URL(first.control_url).port, "--vendor", "google");
  await fact(page, "MCP URL").getByText(second.mcp_url).waitFor();
  await initialize(second.mcp_url, "junk");
  await shown(page, "refused", "initialize");
  assert.equal(await page.locator("tr.event").count(), 0);
});

for (const [width, height] of [
  [1366, 650],
  [720, 800],
  [390, 800],
]) {
  test(`at ${width} px the newest line, an error and a minted token are in view`, async (t) => {
    const lab = await serve(t);
    const page = await open(t, lab.control_url, { width, height });
    for (let sent = 0; sent < 40; sent++) await (await fetch(`${lab.issuer}/oauth/jwks`)).text();
    await initialize(lab.mcp_url, "junk");
    assert.ok(await isInView(page.locator("tr.refused .text", { hasText: "initialize" })));
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    await picture(page, `control-${width}.png`);

    await page.getByPlaceholder("token.lifetime=5").fill("figmaa");
    await press(page, "Set");
    assert.ok(await isInView(page.getByText("did you mean `figma`")));
    await press(page, "Mint");
    assert.ok(await isInView(page.getByText("access_token")));
  });
}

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
    code_challenge: CHALLENGE,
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

test("a login after a reset gets a page that says what to do", async (t) => {
  const lab = await serve(t);
  const { client_id } = await (await fetch(`${lab.control_url}/mint`, { method: "POST" })).json();
  await fetch(`${lab.control_url}/reset`, { method: "POST" });
  const page = await open(t, `${lab.issuer}/oauth/authorize?client_id=${client_id}`);
  await page.getByText("Make it forget this server").waitFor();
});

test("a wrong device code can be typed again, and a right one is answered only once", async (t) => {
  const lab = await serve(t, "--set", "authorize.consent=page");
  const { client_id } = await (await fetch(`${lab.control_url}/mint`, { method: "POST" })).json();
  const body = new URLSearchParams({ client_id });
  const device = await (await fetch(`${lab.issuer}/oauth/device`, { method: "POST", body })).json();
  const [page, stale] = [await open(t, device.verification_uri), await open(t, device.verification_uri_complete)];
  for (const [code, next] of [
    ["XXXX-XXXX", "That code is unknown"],
    [device.user_code, "Allow this client?"],
  ]) {
    await page.getByLabel("Code").fill(code);
    await page.getByRole("button", { name: "Continue" }).click();
    await page.getByText(next).waitFor();
  }
  await page.getByRole("button", { name: "Allow" }).click();
  await page.getByText("The device is connected").waitFor();
  await stale.getByRole("button", { name: "Deny" }).click();
  await stale.getByText("already used").waitFor();
  await page.goto(device.verification_uri_complete);
  await page.getByText("already used").waitFor();
});
