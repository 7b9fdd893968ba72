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
  $("unlock").hidden = !isLocked;
  $("overview").hidden = $("lock").hidden = isLocked;
  if (isLocked && localStorage.getItem(SECRET_KEY) !== null) {
    localStorage.removeItem(SECRET_KEY);
    notify("That is not the access secret.", "failing");
  }
  render(isLocked ? { servers: [] } : state);
  if (callback && !isLocked) {
    const url = callback;
    callback = undefined;
    await act(() => finish(url));
  }
}

function render({ profile, now, servers }) {
  const bad = servers.filter((server) => server.problem).length;
  document.title = bad ? `(${bad}) mcp-grant` : "mcp-grant";
  say($("profile"), profile);
  say($("summary"), summary(servers, bad));
  $("empty").hidden = servers.length > 0;
  reconcile($("servers"), "server", servers, (node, server) => fillServer(node, server, now));
  const reminders = servers.filter((server) => server.reminder);
  reconcile($("toasts"), "toast", reminders, fillToast);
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

function notify(text, tone = "healthy") {
  $("notice").className = `banner ${tone}`;
  say($("notice"), text);
  if (text) $("notice").scrollIntoView({ block: "nearest" });
}

async function act(action, button) {
  notify();
  button?.toggleAttribute("disabled", true);
  await action().catch((error) => notify(error.message, "failing"));
  button?.toggleAttribute("disabled", false);
  await refresh();
}

async function finish(url) {
  notify("Finishing the sign-in…", "checking");
  notify(`Signed in to ${(await api("callback", { url })).name}.`);
}

document.addEventListener("click", ({ target }) => {
  if (!target.dataset.do) return;
  const { name } = target.closest("[data-name]").dataset;
  act(async () => {
    const { stage, url } = await api(target.dataset.do, { name });
    if (stage === "redirect") location.assign(url);
    if (stage === "done") notify(`Signed in to ${name}.`);
  }, target);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  const text = form.querySelector("input").value.trim();
  form.reset();
  act(async () => (form.id === "unlock" ? localStorage.setItem(SECRET_KEY, text) : finish(text)), event.submitter);
});

$("lock").addEventListener("click", () => act(async () => localStorage.removeItem(SECRET_KEY)));

for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, 2000));
}
