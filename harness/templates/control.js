// Everything that a client sent is put on the page as text, never as markup.

const ROWS_KEPT = 2000;
const POLL_MS = 250;

const byId = (id) => document.getElementById(id);
let lastLine = 0;
let shownFacts = "";

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function row(line) {
  const remark = element("span", "remark", line.remark);
  const [underText, underResult] = line.kind === "violation" ? [remark, ""] : ["", remark];
  return element(
    "tr",
    line.kind,
    element("td", "time", (line.millis / 1000).toFixed(3)),
    element("td", "subject", line.subject),
    element("td", "text", line.text, underText),
    element("td", "result", line.result, underResult),
  );
}

function showLines(lines) {
  if (lines.length === 0) return;
  const [body, scroller] = [byId("lines"), byId("scroller")];
  const following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  body.append(...lines.map(row));
  while (body.rows.length > ROWS_KEPT) body.deleteRow(0);
  if (following) scroller.scrollTop = scroller.scrollHeight;
  byId("empty").hidden = true;
  lastLine = lines.at(-1).number;
}

function showState(state) {
  const facts = Object.entries({
    "MCP URL": state.mcp_url,
    Issuer: state.issuer,
    Proxy: state.proxy_url,
    CA: state.ca_file,
    Behaviour: [...state.presets, ...state.settings].join(", ") || "follows the specifications",
  }).filter(([, value]) => value);
  // Drawing them again would undo a selection that is about to be copied.
  if (JSON.stringify(facts) !== shownFacts) {
    shownFacts = JSON.stringify(facts);
    byId("facts").replaceChildren(
      ...facts.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]),
    );
  }
  byId("tally").textContent = `requests: ${state.requests} · held: ${state.held} · violations: ${state.violations}`;
}

async function poll() {
  try {
    const read = async (path) => (await fetch(path)).json();
    const [history, state] = await Promise.all([read(`history?after=${lastLine}`), read("state")]);
    showLines(history.lines);
    showState(state);
    setTimeout(poll, POLL_MS);
  } catch {
    byId("tally").textContent = "the server has stopped";
  }
}

function parameters(form) {
  const given = new FormData(form);
  if (!given.has("setting")) return new URLSearchParams([...given].filter(([, value]) => value));
  const [key, ...value] = given.get("setting").split("=");
  return new URLSearchParams([value.length > 0 ? [key.trim(), value.join("=").trim()] : ["vendor", key.trim()]]);
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { target: form, submitter } = event;
  const action = submitter.getAttribute("formaction") ?? form.getAttribute("action");
  const answer = await fetch(action, { method: "POST", body: parameters(form) })
    .then((response) => response.json())
    .catch(() => ({ error: "The server has stopped." }));
  byId("outcome").className = answer.error ? "failed" : "";
  byId("outcome").textContent =
    answer.error ?? (answer.ok ? `${submitter.textContent}: done` : JSON.stringify(answer, null, 2));
});

poll();
