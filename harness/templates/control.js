// Everything that a client sent is put on the page as text, never as markup.

const ROWS_KEPT = 2000;
const POLL_MS = 250;

const byId = (id) => document.getElementById(id);
const read = async (path) => (await fetch(path)).json();
const drawn = new Map();
let logId = "";
let lastLine = 0;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** Drawing the same again would take away the focus, or a selection that is about to be copied. */
function draw(id, items, toNodes) {
  if (drawn.get(id) === JSON.stringify(items)) return;
  drawn.set(id, JSON.stringify(items));
  byId(id).replaceChildren(...items.flatMap(toNodes));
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

function showHistory({ lines, findings }) {
  const body = byId("lines");
  draw("findings", findings, ({ rule, message }) => element("li", "", element("b", "", rule), " ", message));
  body.append(...lines.map(row));
  while (body.rows.length > ROWS_KEPT) body.deleteRow(0);
  byId("empty").hidden = body.rows.length > 0;
  lastLine = lines.at(-1)?.number ?? lastLine;
}

function fact([name, value]) {
  if (name !== "Client secret") return [element("dt", "", name), element("dd", "", value)];
  const show = element("button", "", "Show");
  show.addEventListener("click", () => show.replaceWith(value));
  return [element("dt", "", name), element("dd", "", show)];
}

function remover(setting) {
  const button = element("button", "", `${setting} ×`);
  Object.assign(button, { name: "name", value: setting.split("=")[0], ariaLabel: `Remove ${setting}` });
  return button;
}

function showState(state) {
  const behaviour = [...state.presets, ...state.settings];
  const facts = Object.entries({
    "MCP URL": state.resources.length > 0 ? state.resources.join(", ") : state.mcp_url,
    Issuer: state.issuer,
    Proxy: state.proxy_url,
    CA: state.ca_file,
    "Client id": state.client?.id,
    "Client secret": state.client?.secret,
    Behaviour: behaviour.join(", ") || "follows the specifications",
  }).filter(([, value]) => value);
  draw("facts", facts, fact);
  draw("behaviour", behaviour, remover);
  draw("gates", state.gates, (gate) => element("span", "", `Gate: ${gate}.`));
  byId("tally").textContent = `requests: ${state.requests} · held: ${state.held} · violations: ${state.violations}`;
}

function showPresets(presets, chosen) {
  const groups = Map.groupBy(presets, (it) => it.area ?? (it.measured ? "Measured" : "Modelled on public reports"));
  for (const list of ["vendors", "quirks"]) byId(list).replaceChildren(byId(list).options[0]);
  for (const label of [...groups.keys()].sort()) {
    const option = ({ name, measured, description, area }) => {
      const isChosen = !area && chosen.includes(name);
      return Object.assign(new Option(measured ?? name, name, isChosen, isChosen), { title: description });
    };
    const group = Object.assign(element("optgroup", "", ...groups.get(label).map(option)), { label });
    byId(groups.get(label)[0].area ? "quirks" : "vendors").append(group);
  }
}

async function poll() {
  try {
    const state = await read("state");
    // After a reset, or when another server has taken this port.
    if (state.log_id !== logId) {
      showPresets(await read("presets"), state.presets);
      byId("lines").replaceChildren();
      [logId, lastLine] = [state.log_id, 0];
    }
    const history = await read(`history?after=${lastLine}`);
    // Either can change the timeline's height.
    const scroller = byId("scroller");
    const following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 4;
    showHistory(history);
    showState(state);
    if (following) scroller.scrollTop = scroller.scrollHeight;
  } catch {
    byId("tally").textContent = "the server has stopped";
  }
  setTimeout(poll, POLL_MS);
}

function parameters(form, submitter) {
  const given = new FormData(form, submitter);
  if (!given.has("setting")) return new URLSearchParams([...given].filter(([key, it]) => it || key === "vendor"));
  const [key, ...value] = given.get("setting").split("=");
  return new URLSearchParams([value.length > 0 ? [key.trim(), value.join("=").trim()] : ["vendor", key.trim()]]);
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { target: form, submitter } = event;
  const action = submitter.getAttribute("formaction") ?? form.getAttribute("action");
  const answer = await fetch(action, { method: "POST", body: parameters(form, submitter) })
    .then((response) => response.json())
    .catch(() => ({ error: "The server has stopped." }));
  const outcome = byId("outcome");
  const done = `${submitter.ariaLabel ?? submitter.textContent}: done`;
  outcome.className = answer.error ? "failed" : "";
  outcome.textContent = answer.error ?? answer.note ?? (answer.ok ? done : JSON.stringify(answer, null, 2));
  form.after(outcome);
  outcome.scrollIntoView({ block: "nearest" });
});

poll();
