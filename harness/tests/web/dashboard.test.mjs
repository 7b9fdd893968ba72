// The page of `mcp-grant dashboard`, against `grantlab serve`. `SCREENSHOTS=DIR` saves pictures of it.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { binary, launch } from "./browser.mjs";
import { serve } from "./server.mjs";

const browser = await launch();
after(() => browser.close());

test("Sign in logs in through the issuer's consent page, and Disable switches a server off", async (t) => {
  const lab = await serve(t, "--set", "authorize.consent=page");
  const oauth = { url: lab.mcp_url, auth: "oauth" };
  const broken = { url: lab.mcp_url, headers: { Authorization: "Bearer not-a-token" } };
  const dashboard = await start(t, {
    linear: oauth,
    notion: oauth,
    search: broken,
    wiki: { ...oauth, enabled: false },
  });
  const { page } = dashboard;
  await page.getByLabel("Access secret").waitFor();
  await pictures(page, "locked");
  await unlock(page, "a wrong guess");
  await page.getByText("That is not the access secret.").waitFor();
  assert.doesNotMatch(await page.content(), /linear/);
  await unlock(page, dashboard.secret);

  await press(toast(page, "linear"), "Sign in");
  await press(page, "Allow");
  await page.getByText("Signed in to linear.").waitFor();
  await card(page, "linear").getByText("Healthy").waitFor();
  assert.equal(page.url(), dashboard.url);
  assert.equal(await toast(page, "linear").count(), 0);
  assert.match(dashboard.run("call", "linear", "whoami"), /AT1@A/);
  assert.ok(!(await page.content()).includes(dashboard.run("token", "linear").trim()));
  await pictures(page, "servers");

  await press(toast(page, "search"), "Remind me in a day");
  await toast(page, "search").waitFor({ state: "detached" });
  await press(toast(page, "notion"), "Disable");
  await card(page, "notion").getByText("Disabled").waitFor();
  assert.match(dashboard.run("list"), /notion +disabled/);
  await page.reload();
  await card(page, "search").getByText("Failing").waitFor();
  assert.equal(await page.locator(".toast").count(), 0);

  await press(card(page, "notion"), "Enable");
  await toast(page, "notion").waitFor();
  await press(page, "Lock");
  await page.getByLabel("Access secret").waitFor();
  assert.doesNotMatch(await page.content(), /linear/);
});

test("a sign-in comes back through a reverse proxy, even to a page that is still locked", async (t) => {
  const lab = await serve(t);
  const proxy = createServer().listen(0, "127.0.0.1");
  t.after(() => proxy.close().closeAllConnections());
  await once(proxy, "listening");
  const publicUrl = `http://localhost:${proxy.address().port}/grant/`;
  const variables = { MCP_GRANT_PUBLIC_URL: publicUrl, MCP_GRANT_DASHBOARD_SECRET: "correct horse battery" };
  const dashboard = await start(t, { lab: { url: lab.mcp_url, auth: "oauth" } }, variables);
  proxy.on("request", (from, to) => {
    const onward = request(from.url.replace("/grant/", dashboard.url), { method: from.method, headers: from.headers });
    onward.on("response", (reply) => reply.pipe(to.writeHead(reply.statusCode, reply.headers)));
    from.pipe(onward.on("error", () => to.destroy()));
  });

  const { page } = dashboard;
  await unlock(page, dashboard.secret);
  await press(card(page, "lab"), "Sign in");
  await page.waitForURL(publicUrl);
  await unlock(page, dashboard.secret);
  await page.getByText("Signed in to lab.").waitFor();
  assert.match(dashboard.run("call", "lab", "whoami"), /AT1@A/);
});

test("a callback with another issuer's `iss` is refused, and names stay text", async (t) => {
  const lab = await serve(t, "--set", "authorize.iss=mismatched");
  const name = "<img src=x>";
  const { page, secret, run } = await start(t, { [name]: { url: lab.mcp_url, auth: "oauth" } });
  await unlock(page, secret);
  await press(card(page, name), "Sign in");
  await card(page, name).getByText("The sign-in failed: the answer's `iss` is").waitFor();
  assert.match(run("list"), /needs-login/);
  assert.equal(await page.locator("img").count(), 0);
  await pictures(page, "refused");
});

test("a client with a redirect of its own signs in by a paste", async (t) => {
  const lab = await serve(t);
  const oauth = { redirect_host: "localhost" };
  const { page, secret } = await start(t, { lab: { url: lab.mcp_url, auth: "oauth", oauth } });
  await unlock(page, secret);
  await press(card(page, "lab"), "Sign in");
  const link = await page.getByRole("link", { name: "Open the sign-in page" }).getAttribute("href");
  await pictures(page, "paste");
  const callback = (await fetch(link, { redirect: "manual" })).headers.get("location");
  await page.getByLabel("The address that the browser ended up at").fill(callback);
  await press(page, "Finish");
  await card(page, "lab").getByText("Healthy").waitFor();
});

test("a loopback login ends on a page that says how it went", async (t) => {
  const url = (await serve(t, "--set", "authorize.consent=page")).mcp_url;
  const { page, secret } = await start(t, { lab: { url, auth: "oauth", oauth: { redirect_host: "localhost" } } });
  await unlock(page, secret);
  for (const [answer, heading, result] of [
    ["Deny", "Not logged in", "The sign-in failed"],
    ["Allow", "Login approved", "Healthy"],
  ]) {
    await press(card(page, "lab"), "Sign in");
    const [tab] = await Promise.all([page.context().waitForEvent("page"), page.getByRole("link").click()]);
    await press(tab, answer);
    await tab.getByRole("heading", { name: heading }).waitFor();
    await pictures(tab, answer);
    await card(page, "lab").getByText(result).waitFor();
  }
});

test("a double click disables one server, and on a phone the toasts leave room for the cards", async (t) => {
  const entry = { url: (await serve(t)).mcp_url, auth: "oauth" };
  const { page, secret, run } = await start(t, { one: entry, two: entry, three: entry });
  await page.locator("#secret:focus").waitFor();
  await unlock(page, secret);
  await page.setViewportSize({ width: 390, height: 700 });
  await toast(page, "one").waitFor();
  assert.ok((await page.locator("#toasts").boundingBox()).height < 700 / 4);

  await page.setViewportSize({ width: 1280, height: 900 });
  await toast(page, "three").getByRole("button", { name: "Disable" }).hover();
  for (const clickCount of [1, 2]) {
    await page.mouse.down({ clickCount });
    await page.mouse.up({ clickCount });
    await toast(page, "three").waitFor({ state: "detached" });
  }
  await press(toast(page, "one"), "Remind me in a day");
  await toast(page, "one").waitFor({ state: "detached" });
  assert.deepEqual(run("list").match(/\w+(?= +disabled)/g), ["three"]);
});

test("a message goes when it stops being true", async (t) => {
  const lab = await serve(t, "--set", "authorize.consent=page");
  const { page, secret, run, home } = await start(t, { lab: { url: lab.mcp_url, auth: "oauth" } });
  await unlock(page, secret);
  const signIn = async (answer) => {
    await press(card(page, "lab"), "Sign in");
    await press(page, answer);
    await page
      .getByRole("status")
      .getByText(/Signed in|denied/)
      .waitFor();
  };
  await signIn("Allow");
  const tokens = readFileSync(join(home, "mcp-tokens/lab.json"));
  rmSync(join(home, "mcp-tokens/lab.json"));
  await page.getByRole("status").waitFor({ state: "hidden" });

  await signIn("Deny");
  await card(page, "lab").getByText("The sign-in failed").waitFor();
  writeFileSync(join(home, "mcp-tokens/lab.json"), tokens);
  await card(page, "lab").getByText("Healthy").waitFor();
  assert.doesNotMatch(await page.locator("body").innerText(), /denied|failed/);

  run("logout", "lab");
  await signIn("Allow");
  // As Lock does in another tab.
  await page.evaluate(() => localStorage.clear());
  await page.getByLabel("Access secret").waitFor();
  assert.doesNotMatch(await page.content(), /Signed in to lab/);
});

test("a sign-in below the fold comes into view, stays the same, and shows a bad paste beside its field", async (t) => {
  const url = (await serve(t)).mcp_url;
  const others = Object.fromEntries([..."abcdefghijkl"].map((name) => [`off-${name}`, { url, enabled: false }]));
  const { page, secret } = await start(t, {
    ...others,
    low: { url, auth: "oauth", oauth: { redirect_host: "localhost" } },
  });
  await unlock(page, secret);
  const link = page.getByRole("link", { name: "Open the sign-in page" });
  const links = new Set();
  for (let presses = 0; presses < 2; presses++) {
    await page.evaluate(() => scrollTo(0, 0));
    await press(toast(page, "low"), "Sign in");
    await inView(page, link);
    links.add(await link.getAttribute("href"));
  }
  assert.equal(links.size, 1);
  await card(page, "low").getByLabel("The address that the browser ended up at").fill("junk");
  await press(card(page, "low"), "Finish");
  await inView(page, card(page, "low").getByRole("alert"));
  assert.equal(await page.getByRole("status").count(), 0);
  await pictures(page, "bad-paste");
});

async function inView(page, locator) {
  await page.waitForFunction((it) => it.getBoundingClientRect().bottom <= innerHeight, await locator.elementHandle());
}

/** Starts a dashboard in a new home with these servers, and opens its page. */
async function start(t, servers, variables = {}) {
  const home = mkdtempSync(join(tmpdir(), "dashboard-"));
  const entries = Object.entries(servers).map(([name, entry]) => `  "${name}": ${JSON.stringify(entry)}\n`);
  writeFileSync(join(home, "config.yaml"), `mcp_servers:\n${entries.join("")}`);
  const env = { MCP_GRANT_HOME: home, ...variables };
  const child = spawn(binary("mcp-grant"), ["dashboard", "--port", "0"], { env, stdio: ["ignore", "pipe", "ignore"] });
  const [page, ended] = [browser.newPage({ viewport: { width: 1280, height: 900 } }), once(child, "close")];
  t.after(async () => {
    child.kill();
    await Promise.all([ended, (await page).close()]);
    rmSync(home, { recursive: true });
  });
  const [url] = await Promise.race([once(createInterface(child.stdout), "line"), ended]);
  await (await page).goto(url);
  return {
    page: await page,
    home,
    url,
    secret: env.MCP_GRANT_DASHBOARD_SECRET ?? readFileSync(join(home, "mcp-tokens/dashboard.secret"), "utf8").trim(),
    run: (...args) => execFileSync(binary("mcp-grant"), args, { env, encoding: "utf8", stdio: "pipe" }),
  };
}

async function unlock(page, secret) {
  await page.getByLabel("Access secret").fill(secret);
  await press(page, "Unlock");
}

function press(within, name) {
  return within.getByRole("button", { name, exact: true }).click();
}

function card(page, name) {
  return page.getByRole("listitem").filter({ has: page.getByRole("heading", { name }) });
}

function toast(page, name) {
  return page.locator(".toast").filter({ has: page.locator("strong", { hasText: name }) });
}

async function pictures(page, name) {
  if (!process.env.SCREENSHOTS) return;
  for (const [colorScheme, width] of [
    ["dark", 390],
    ["dark", 1280],
    ["light", 1280],
  ]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 900 });
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `dashboard-${name}-${colorScheme}-${width}.png`) });
  }
}
