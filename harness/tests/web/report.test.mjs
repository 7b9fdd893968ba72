import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { pathToFileURL } from "node:url";
import { binary, launch } from "./browser.mjs";

const MARKUP = `<img src=x onerror="document.title='ran'"></pre></details><script>document.title='ran'</script>`;
const folder = mkdtempSync(join(tmpdir(), "grantlab-web-"));
let browser;

function grantlab(status, ...args) {
  const ran = spawnSync(binary("grantlab"), args, { cwd: folder, encoding: "utf8" });
  assert.equal(ran.status, status, ran.stdout + ran.stderr);
}

/** Opens a page, and fails the test if it throws or asks for anything but itself. */
async function open(t, file, options = {}) {
  const page = await browser.newPage(options);
  const url = pathToFileURL(join(folder, file)).href;
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => request.url() === url || faults.push(request.url()));
  t.after(() => page.close().then(() => assert.deepEqual(faults, [])));
  await page.goto(url);
  return page;
}

const shown = (page, section) => page.locator(`${section} [data-verdict]:visible > summary > code`).allTextContents();

before(async () => {
  // A client with no lock, which logs its tokens, meets a case with markup for a title. Its log gets markup too.
  mkdirSync(join(folder, "cases"));
  const overlap = readFileSync(new URL("../../../suites/cases/fence/overlap.toml", import.meta.url), "utf8");
  const steps = overlap.match(/^steps = \[.*?^\]/ms)[0];
  const race = `title = ${JSON.stringify(MARKUP)}\nproves = ["fence.no-replay"]\n${steps}`;
  writeFileSync(join(folder, "cases/race.toml"), race);
  const cases = ["cases/race", "store/modes", "--cases", "cases"];
  const client = `'${binary("specimen")}' --flaw no-lock --flaw logs-tokens`;
  grantlab(1, "run", ...cases, "--adapter", client, "--out", "flawed");
  const saved = join(folder, "flawed/report.json");
  const report = JSON.parse(readFileSync(saved, "utf8"));
  for (const log of report.cases[0].logs) log.text += MARKUP;
  writeFileSync(saved, JSON.stringify(report));
  grantlab(1, "report", "flawed", "--out", "flawed");
  grantlab(0, "run", ...cases, "--out", "sound");
  grantlab(0, "report", "sound", "flawed", "--out", "both");
  browser = await launch();
});

after(async () => {
  await browser?.close();
  rmSync(folder, { recursive: true });
});

test("a case's title and a client's log stay text", async (t) => {
  const page = await open(t, "flawed/report.html");
  assert.equal(await page.locator("#case-cases\\/race > summary > span").textContent(), MARKUP);
  assert.ok((await page.locator("#case-cases\\/race pre").first().textContent()).includes(MARKUP));
  assert.equal(await page.locator("img, main script").count(), 0);
  assert.equal(await page.title(), "specimen · grantlab");
});

test("a token that the client logged appears only as its symbol", () => {
  const files = readdirSync(join(folder, "flawed")).filter((name) => /\.(json|html|xml)$/.test(name));
  assert.equal(files.length, 3);
  for (const name of files) {
    const text = readFileSync(join(folder, "flawed", name), "utf8");
    const values = [...text.matchAll(/refresh_token(?:\\?"|&#34;|&quot;):(?:\\?"|&#34;|&quot;)([\w@.-]+)/g)];
    assert.ok(values.length > 0, name);
    for (const [, value] of values) assert.match(value, /^RT\d+@A$/);
  }
});

test("cases are filtered by words and by verdict", async (t) => {
  const page = await open(t, "flawed/report.html");
  assert.deepEqual(await shown(page, "#cases"), ["cases/race", "store/modes"]);
  await page.getByPlaceholder("Filter cases").fill("STORE/ modes");
  assert.deepEqual(await shown(page, "#cases"), ["store/modes"]);
  assert.equal(await page.locator("#cases output").textContent(), "1 of 2");
  await page.getByPlaceholder("Filter cases").fill("no-replay");
  assert.deepEqual(await shown(page, "#cases"), ["cases/race"]);
  await page.locator("#cases").getByLabel("Verdict").selectOption("Not applicable");
  assert.deepEqual(await shown(page, "#cases"), []);
});

test("rules are filtered by verdict and level, and a link finds one that is filtered out", async (t) => {
  const page = await open(t, "flawed/report.html");
  await page.locator("#rules").getByLabel("Verdict").selectOption("Broken");
  assert.ok((await shown(page, "#rules")).includes("fence.no-replay"));
  await page.locator("#rules").getByLabel("Level").selectOption("SHOULD");
  assert.deepEqual(await shown(page, "#rules"), []);
  await page.locator("#problems").getByRole("link", { name: "fence.no-replay" }).click();
  assert.ok(await page.locator("#rules").getByRole("link", { name: "RFC 9700" }).isVisible());
});

test("a case is reached and opened by keyboard alone", async (t) => {
  const page = await open(t, "flawed/report.html");
  await page.getByPlaceholder("Filter cases").focus();
  for (const key of ["Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  assert.ok(await page.locator("#case-cases\\/race .diagram").first().isVisible());
});

test("the offending arrow runs from its process's lane to the issuer's", async (t) => {
  const diagram = (await open(t, "flawed/report.html")).locator(".diagram").first();
  const arrow = await diagram.locator(".offence p").boundingBox();
  const sender = (await diagram.locator(".offence q").textContent()).split(" ")[0];
  for (const [lane, end] of [
    [sender, arrow.x],
    ["issuer A", arrow.x + arrow.width],
  ]) {
    const head = await diagram.locator(`.lanes b:text-is("${lane}")`).boundingBox();
    assert.ok(Math.abs(head.x + head.width / 2 - end) < 2, lane);
  }
});

test("no page scrolls sideways on a phone, and each follows a dark theme", async (t) => {
  for (const file of ["flawed/report.html", "sound/report.html", "both/matrix.html"]) {
    const page = await open(t, file, { viewport: { width: 360, height: 700 }, colorScheme: "dark" });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, file);
    const colour = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    assert.ok(Math.max(...colour.match(/\d+/g)) < 64, colour);
  }
});

test("the matrix is filtered to what some client fails", async (t) => {
  const page = await open(t, "both/matrix.html");
  await page.locator("#rules").getByLabel("Verdict").selectOption("A client fails");
  await page.getByPlaceholder("Filter rules").fill("no-replay");
  assert.deepEqual(await page.locator("#rules tbody tr:visible td").allTextContents(), ["held", "broken"]);
  assert.equal(await page.locator("img").count(), 0);
});
