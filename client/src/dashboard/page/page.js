// Shows the dashboard's state. Whatever a server or an issuer wrote goes in as text, never as markup.

const CONDITIONS = {
  checking: "Checking",
  healthy: "Healthy",
  "needs-login": "Needs sign-in",
  failing: "Failing",
  disabled: "Disabled",
};
const SECRET_KEY = `mcp-grant ${new URL(".", location.href).pathname}`;
const $ = (id) => document.getElementById(id);

// The code leaves the address bar at once, and waits here in case the page has to be unlocked first.
let callback = location.pathname.endsWith("/callback") ? location.href : undefined;
history.replaceState(null, "", "./");
let latestRefresh = 0;
let latestServers = [];
// What came of the latest action. It is shown for as long as it `holds`.
let outcome;

class Locked extends Error {}

async function api(path, body) {
  const secret = localStorage.getItem(SECRET_KEY);
  if (!/^[ -~]+$/.test(secret ?? "")) throw new Locked();
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${secret}`, "content-type": "application/json" },
    body: JSON.stringify(body),
  });
  if (response.status === 401) throw new Locked();
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `HTTP ${response.status}`);
  return answer;
}

async function refresh() {
  const turn = ++latestRefresh;
  const state = await api("state").catch((error) => error);
  if (turn !== latestRefresh) return;
  const isLocked = state instanceof Locked;
  const isLost = state instanceof Error && !isLocked;
  say($("trouble"), isLost ? `The dashboard does not answer: ${state.message}` : state.problem);
  $("overview").inert = isLost;
  if (isLost) return;
  const wasLocked = !$("unlock").hidden;
  $("unlock").hidden = !isLocked;
  if (isLocked && !wasLocked) {
    outcome = undefined;
    $("secret").focus();
  }
  $("overview").hidden = $("lock").hidden = isLocked;
  if (isLocked && localStorage.getItem(SECRET_KEY) !== null) {
    localStorage.removeItem(SECRET_KEY);
    outcome = { text: "That is not the access secret.", tone: "failing" };
  }
  render(isLocked ? { servers: [] } : state);
  if (callback && !isLocked) {
    const url = callback;
    callback = undefined;
    await act(() => finish(url));
  }
}

function render({ profile, now, servers }) {
  latestServers = servers;
  if (outcome && !holds(outcome)) outcome = undefined;
  showBanner();
  const bad = servers.filter((server) => server.problem).length;
  document.title = bad ? `(${bad}) mcp-grant` : "mcp-grant";
  say($("profile"), profile);
  say($("summary"), summary(servers, bad));
  $("empty").hidden = servers.length > 0;
  reconcile($("servers"), "server", servers, (node, server) => fillServer(node, server, now));
  const reminders = servers.filter((server) => server.reminder);
  reconcile($("toasts"), "toast", reminders, fillToast);
}

/** An error that names no server, such as a refused callback's, holds until some server has become healthy. */
function holds({ name, condition, healthy = Infinity }) {
  return name ? find(name)?.condition === condition : countHealthy() <= healthy;
}

function countHealthy() {
  return latestServers.filter((server) => server.condition === "healthy").length;
}

function find(name) {
  return latestServers.find((server) => server.name === name);
}

function summary(servers, bad) {
  const any = (condition) => servers.some((server) => server.condition === condition);
  if (bad) return bad === 1 ? "1 server needs attention" : `${bad} servers need attention`;
  if (any("checking")) return "Checking…";
  return any("healthy") ? "All is well" : "No servers are on";
}

/** Keeps each server's node, so that focus, a selection and half a paste survive a refresh. */
function reconcile(parent, template, servers, fill) {
  const nodes = new Map([...parent.children].map((node) => [node.dataset.name, node]));
  for (const [index, server] of servers.entries()) {
    const node = nodes.get(server.name) ?? $(template).content.firstElementChild.cloneNode(true);
    nodes.delete(server.name);
    Object.assign(node.dataset, { name: server.name, condition: server.condition });
    fill(node, server);
    if (parent.children[index] !== node) parent.insertBefore(node, parent.children[index] ?? null);
  }
  for (const node of nodes.values()) node.remove();
}

function fillServer(node, server, now) {
  const { stage, url, code, message } = server.sign_in ?? {};
  const progress = {
    redirect: "to go on.",
    paste: "and if it ends on a page that does not load, paste that page's address here.",
    device: "and confirm this code:",
    failed: `The sign-in failed: ${message}`,
  };
  write(node, {
    ...explain(server),
    name: server.name,
    condition: CONDITIONS[server.condition],
    url: server.url,
    checked: server.checked_at && relative(server.checked_at - now),
    expiry: server.expires_at && relative(server.expires_at - now),
    tools: server.health && String(server.health.tools.length),
    issuer: server.issuer,
    scope: server.scope,
    progress: progress[stage],
    error: outcome?.isOnCard && outcome.name === server.name ? outcome.text : undefined,
    code,
  });
  const isOn = server.condition !== "disabled";
  offer(node, { "sign-in": server.can_sign_in, check: isOn && server.url, disable: isOn, enable: !isOn });
  node.querySelector("[data-do=sign-in]").classList.toggle("primary", server.condition === "needs-login");
  const panel = node.querySelector(".sign-in");
  panel.hidden = !stage;
  panel.classList.toggle("failing", stage === "failed");
  panel.querySelector("form").hidden = stage !== "paste";
  Object.assign(panel.querySelector("a"), { hidden: !url, href: url ?? "./" });
}

function fillToast(node, server) {
  const headline = `${server.name} ${server.condition === "needs-login" ? "needs you to sign in" : "is failing"}`;
  write(node, { ...explain(server), headline });
  offer(node, { "sign-in": server.can_sign_in });
}

/** Takes a message for the terminal apart into its cause and its command. */
function explain({ name, problem }) {
  const prefix = `${name} needs a login: `;
  const end = problem?.startsWith(prefix) ? problem.lastIndexOf(". Run: ") : -1;
  if (end < 0) return { problem };
  const cause = problem.slice(prefix.length, end);
  return { problem: `${cause.replace(/^[a-z]+ /, capital)}.`, command: problem.slice(end + ". Run: ".length) };
}

function capital(word) {
  return word[0].toUpperCase() + word.slice(1);
}

function relative(seconds) {
  const size = Math.abs(seconds);
  if (size < 60) return seconds > 0 ? "within a minute" : "just now";
  const [length, unit] = size < 5400 ? [60, "minute"] : size < 172800 ? [3600, "hour"] : [86400, "day"];
  return new Intl.RelativeTimeFormat("en").format(Math.round(seconds / length), unit);
}

function write(node, texts) {
  for (const element of node.querySelectorAll("[data-text]")) say(element, texts[element.dataset.text]);
}

function offer(node, actions) {
  for (const [action, isOffered] of Object.entries(actions)) {
    node.querySelector(`[data-do=${action}]`).hidden = !isOffered;
  }
}

function say(element, text) {
  element.hidden = !text;
  if (element.textContent !== (text ?? "")) element.textContent = text ?? "";
}

function showBanner() {
  $("notice").className = `banner ${outcome?.tone}`;
  say($("notice"), outcome?.isOnCard ? undefined : outcome?.text);
}

/** Runs an action and shows what came of it. An error goes on the card of the server that the action was for. */
async function act(action, button) {
  const name = button?.closest("[data-name]")?.dataset.name;
  outcome = undefined;
  button?.toggleAttribute("disabled", true);
  const result = await action().catch((error) => failure(error, name));
  button?.toggleAttribute("disabled", false);
  outcome = result;
  await refresh();
  if (result?.text) reveal(result.isOnCard ? onCard(name, "[data-text=error]") : $("notice"));
}

function failure(error, name) {
  const scope = name ? { name, condition: find(name)?.condition, isOnCard: true } : { healthy: countHealthy() };
  return { text: error.message, tone: "failing", ...scope };
}

function onCard(name, selector) {
  return [...$("servers").children].find((card) => card.dataset.name === name)?.querySelector(selector);
}

/** The middle of the window is the part that no toast covers. */
function reveal(element) {
  element?.scrollIntoView({ block: "center" });
}

function signedIn(name) {
  return { text: `Signed in to ${name}.`, tone: "healthy", name, condition: "healthy" };
}

async function finish(url) {
  outcome = { text: "Finishing the sign-in…", tone: "checking" };
  showBanner();
  return signedIn((await api("callback", { url })).name);
}

/** A link or a code that is still good is shown again, and not replaced. */
async function signIn(name) {
  if (["device", "paste"].includes(find(name)?.sign_in?.stage)) return;
  const { stage, url } = await api("sign-in", { name });
  if (stage === "redirect") location.assign(url);
  if (stage === "done") return signedIn(name);
}

document.addEventListener("click", async ({ target, detail }) => {
  // By the second click of a double click, another button may have moved under the pointer.
  if (!target.dataset.do || detail > 1) return;
  const { name } = target.closest("[data-name]").dataset;
  if (target.dataset.do === "sign-in") {
    await act(() => signIn(name), target);
    reveal(onCard(name, ".sign-in:not([hidden])"));
  } else {
    await act(async () => void (await api(target.dataset.do, { name })), target);
  }
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  const text = form.querySelector("input").value.trim();
  form.reset();
  const unlock = async () => localStorage.setItem(SECRET_KEY, text);
  act(form.id === "unlock" ? unlock : () => finish(text), form.querySelector("button"));
});

$("lock").addEventListener("click", () => act(async () => localStorage.removeItem(SECRET_KEY)));
// Lock in one tab locks them all.
addEventListener("storage", refresh);

for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
