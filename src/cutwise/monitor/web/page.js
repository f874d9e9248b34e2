"use strict";

const SIGNS = { continue: "\u2713", inspect: "\u25B2", change: "\u2716", unknown: "?" };
const POLL = 400, TIMEOUT = 3000; // ms
const byId = (id) => document.getElementById(id);
const tiles = new Map();
let shop = null, heard = Date.now(), drawnTool = "";

// Names come from machines and people, so they are always inserted as text, never as HTML.
function put(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

async function ask(path, options = {}, timeout = TIMEOUT) {
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(timeout), ...options });
  const content = await response.json();
  if (!response.ok) throw new Error(content.error);
  return content;
}

function chosen() {
  const name = new URLSearchParams(location.hash.slice(1)).get("machine");
  return shop?.machines.find((status) => status.machine === name) ?? (shop?.machines.length === 1 ? shop.machines[0] : null);
}

function figuresOf(row) {
  if (row?.life_left != null) {
    const [wear, low, high] = ["predicted", "low", "high"].map((part) => row[`wear_${part} [mm]`]?.toFixed(2));
    const [life, least, most] = ["", "_low", "_high"].map((part) => Number(row[`life_left${part}`].toPrecision(2)));
    const first = wear ? `flank wear ${wear} mm (${low} to ${high})` : `risk ${Math.round(100 * row.risk)}%`;
    return [first, `remaining life ${life} ${row.life_unit ?? ""} (${least} to ${most})`];
  }
  if (row?.level != null) return [`load ${Math.round(100 * row.level)}% of baseline`, ""];
  return [row?.state ? `state: ${row.state}` : "", ""];
}

function showTile(status, isLost) {
  if (!tiles.has(status.machine)) {
    const tile = byId("tile").content.firstElementChild.cloneNode(true);
    tile.href = `#${new URLSearchParams({ machine: status.machine })}`;
    tiles.set(status.machine, tile);
    const names = [...tiles.keys()].sort((a, b) => a.localeCompare(b, undefined, { numeric: true }));
    byId("machines").replaceChildren(...names.map((name) => tiles.get(name)));
  }
  const tile = tiles.get(status.machine), action = isLost ? "unknown" : status.action;
  const kinds = [...new Set(status.alarms.map((alarm) => alarm.kind))];
  const sudden = ["breakage", "overload"].find((kind) => kinds.includes(kind)), worst = sudden ?? kinds[0];
  const [wear, life] = isLost || sudden ? ["", ""] : figuresOf(status.latest);
  const texts = {
    machine: status.machine,
    tool: status.tool + (status.is_cutting && !isLost ? ", cutting" : ""),
    action: `${SIGNS[action]} ${action.toUpperCase()}`,
    alarm: worst ? `ALARM: ${worst.replace("_", " ")}${status.open_alarms > 1 ? ` +${status.open_alarms - 1}` : ""}` : "",
    wear,
    life,
    cause: isLost ? "The monitor does not answer." : Object.values(status.causes).join(" "),
  };
  for (const [part, text] of Object.entries(texts)) put(tile.querySelector(`.${part}`), text);
  tile.className = `tile ${action}${sudden ? " sudden" : ""}`;
  tile.setAttribute("aria-current", shop.machines.length > 1 && status === chosen());
}

function showDetail(status, isLost) {
  byId("detail").hidden = !status;
  if (!status) return;
  put(byId("name"), status.machine);
  for (const button of byId("detail").querySelectorAll("button")) button.disabled = isLost;
  byId("acknowledge").disabled ||= !status.open_alarms;
  const lines = status.alarms.map(({ raised, kind, tool, message }) =>
    `${raised.slice(0, 19).replace("T", " ")}, ${tool}, ${kind.replace("_", " ")}: ${message}`);
  if (byId("alarms").textContent !== lines.join("")) {
    byId("alarms").replaceChildren(...lines.map((line) => Object.assign(document.createElement("li"), { textContent: line })));
  }
  put(byId("facts"), [
    `Tool ${status.tool}: ${status.cuts} ${status.cuts === 1 ? "cut" : "cuts"}`,
    status.cutting_min != null && `${status.cutting_min.toFixed(1)} min of cutting`,
    status.measured_mm != null && `measured wear ${status.measured_mm} mm`,
    ...Object.entries(status.conditions).map(([name, value]) => `${name} = ${value}`),
    status.latest?.warning && `warnings for the last cut: ${status.latest.warning}`,
    ...["gaps", "duplicates", "dropped"].map((kind) => status.counts[kind] && `${kind}: ${status.counts[kind]}`),
  ].filter(Boolean).join(" \u00B7 "));
}

function show() {
  const isLost = Date.now() - heard > TIMEOUT;
  byId("lost").hidden = !isLost;
  put(byId("lost"), `No connection to the monitor since ${new Date(heard).toLocaleTimeString()}. This page is out of date.`);
  if (!shop) return;
  for (const [name, tile] of tiles) {
    if (!shop.machines.some((status) => status.machine === name)) tiles.delete(name), tile.remove();
  }
  put(byId("about"), `${shop.source}, ${shop.judged_by}`);
  put(byId("caveat"), shop.caveat);
  byId("caveat").hidden = !shop.caveat;
  put(byId("waiting"), shop.link ?? "No machine has sent data yet.");
  byId("waiting").hidden = shop.machines.length > 0;
  put(byId("counts"), shop.counts.dropped ? `Dropped messages: ${shop.counts.dropped}.` : "");
  for (const status of shop.machines) showTile(status, isLost);
  showDetail(chosen(), isLost);
}

function draw(place, figures) {
  while (place.children.length > figures.length) Plotly.purge(place.lastChild), place.lastChild.remove();
  while (place.children.length < figures.length) place.append(Object.assign(document.createElement("div"), { className: "figure" }));
  figures.forEach(({ data, layout }, k) => {
    layout = { ...layout, width: place.children[k].clientWidth, height: place.children[k].clientHeight };
    Plotly.react(place.children[k], data, layout, { staticPlot: true });
  });
}

async function drawChosen() {
  const status = chosen();
  if (!status || !window.Plotly) return;
  const query = new URLSearchParams({ machine: status.machine });
  draw(byId("signal-figures"), await ask(`api/signal?${query}`));
  const shape = [byId("signal-figures").children.length, byId("detail").clientWidth];
  const key = JSON.stringify([status.machine, status.tool_id, status.cuts, status.measured_mm, status.latest, shape]);
  if (key !== drawnTool) draw(byId("tool-figures"), await ask(`api/tool?${query}`));
  drawnTool = key;
}

async function repeat(work) {
  await work().catch(() => {}); // `show` reports a lost connection
  setTimeout(repeat, POLL, work);
}

async function refresh() {
  shop = await ask("api/machines");
  heard = Date.now();
  show();
}

async function send(machine, event) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ machine, ...event }) };
  put(byId("done"), (await ask("api/events", request, 60000)).done);
  await refresh();
}

function number(text) {
  const plain = text.trim().replace(",", ".");
  if (!/^-?(\d+\.?\d*|\.\d+)$/.test(plain)) throw new Error(`"${text}" is not a number.`);
  return Number(plain);
}

function conditionsIn(text) {
  return Object.fromEntries(text.split("\n").filter((line) => line.trim()).map((line) => {
    const [, name, value] = line.match(/^([^=]+)=(.+)$/) ?? [];
    if (!value) throw new Error(`"${line}" is not a condition. Write it as NAME=VALUE.`);
    return [name.trim(), /^\s*-?\d+[.,]\d+\s*$/.test(value) ? number(value) : value.trim()];
  }));
}

const EVENTS = {
  "new-tool": (given) => ({ event: "new_tool", tool: given.tool, already_cut_min: number(given.already_cut_min), end: given.end || null }),
  "measured-wear": (given) => ({ event: "measured_wear", tool: given.tool, wear_mm: number(given.wear_mm) }),
  "tool-in-use": (given) => ({ event: "tool", tool: given.tool }),
  conditions: (given) => ({ event: "conditions", conditions: conditionsIn(given.conditions) }),
};

for (const button of document.querySelectorAll("[data-opens]")) {
  const dialog = byId(button.dataset.opens), form = dialog.firstElementChild;
  form.append(byId("buttons").content.cloneNode(true));
  form.querySelector(".cancel").onclick = () => dialog.close();
  button.onclick = () => {
    const status = chosen(), { tool, conditions } = form.elements;
    form.reset();
    if (tool) tool.value = status.tool;
    if (conditions) conditions.value = Object.entries(status.conditions).map((pair) => pair.join("=")).join("\n");
    put(form.querySelector(".refusal"), "");
    form.onsubmit = async (submission) => {
      submission.preventDefault();
      submission.submitter.disabled = true;
      try {
        await send(status.machine, EVENTS[dialog.id](Object.fromEntries(new FormData(form))));
        dialog.close();
      } catch (failure) {
        put(form.querySelector(".refusal"), failure.message);
      }
      submission.submitter.disabled = false;
    };
    dialog.showModal();
  };
}

const sendNow = (event) => send(chosen().machine, event).catch((failure) => put(byId("done"), failure.message));
byId("acknowledge").onclick = () => sendNow({ event: "acknowledge", up_to: chosen().alarms[0].id });
byId("end-of-cut").onclick = () => sendNow({ event: "end_of_cut" });
window.onhashchange = () => {
  put(byId("done"), "");
  show();
  byId("detail").scrollIntoView({ behavior: "smooth", block: "nearest" });
};
setInterval(show, POLL);
repeat(refresh);
repeat(drawChosen);
