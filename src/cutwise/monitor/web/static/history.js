// The history: alarms, tool changes, readings and corrections, the newest first.

import { button, byId, element, put, showTable } from "./dom.js";
import { showEdge } from "./edge.js";
import { setOptions } from "./form.js";
import { changeForm } from "./forms.js";
import { address, ask, reporting } from "./monitor.js";
import { readingForm } from "./reading.js";
import { moment, toolName } from "./words.js";

const PAGE = 100, MOST = 2000, TIMEOUT = 15000;
const filter = byId("filter"), machines = filter.elements.machine;
let limit = PAGE, listed = "", requests = 0;

function buttons(entry) {
  const { machine, kind } = entry, name = `${entry.title}, ${toolName(entry.tool)} on ${machine}, ${moment(entry.time)}`;
  const correct = {
    "tool change": () => changeForm(machine, entry.id),
    reading: () => readingForm(machine, entry.tool_id, { wrong: entry.cut }),
  }[kind];
  return [
    button("Curve", reporting(() => showEdge(machine, entry.tool_id)), `Curve: ${name}`),
    correct && button("Correct", reporting(correct), `Correct: ${name}`),
  ];
}

function details(entry) {
  if (entry.kind !== "alarm" || entry.withdrawn) return entry.text;
  return [`${entry.text} `, element("small", {}, entry.acknowledged ? `Acknowledged at ${moment(entry.acknowledged)}.` : "Not acknowledged.")];
}

const COLUMNS = {
  Time: (entry) => moment(entry.time),
  Machine: (entry) => entry.machine,
  Tool: (entry) => `${toolName(entry.tool)}, edge ${entry.edge}`,
  What: (entry) => element("b", { className: entry.kind === "alarm" && !entry.withdrawn ? "raised" : "" }, entry.title),
  Details: details,
  More: buttons,
};

function listMachines(names, chosen) {
  listed = JSON.stringify(names);
  const all = [...new Set([...names, chosen])].filter(Boolean).sort((a, b) => a.localeCompare(b, undefined, { numeric: true }));
  setOptions(machines, [["", "all machines"], ...all.map((name) => [name, name])], chosen);
}

export function chooseMachine(name) {
  listMachines(JSON.parse(listed || "[]"), name);
  showTable(byId("entries"), COLUMNS, []);
  limit = PAGE;
}

export async function refreshHistory() {
  const selection = Object.fromEntries(new FormData(filter)), request = ++requests;
  byId("save").href = address("history.csv", selection);
  const answer = await ask("history", { ...selection, limit }, TIMEOUT).catch((failure) => ({ failure }));
  if (request !== requests) return;
  if (answer.failure) return put(byId("history-note"), answer.failure.message);
  if (JSON.stringify(answer.machines) !== listed) listMachines(answer.machines, machines.value);
  showTable(byId("entries"), COLUMNS, answer.entries);
  const isFull = answer.entries.length === limit;
  byId("more").hidden = !isFull || limit >= MOST;
  const tooMany = isFull && limit >= MOST ? "There is more. Choose a shorter time, or save the table, which has it all." : "";
  put(byId("history-note"), answer.entries.length ? tooMany : "Nothing was recorded for this choice.");
}

filter.onsubmit = (submission) => submission.preventDefault();
filter.onchange = () => {
  limit = PAGE;
  showTable(byId("entries"), COLUMNS, []);
  refreshHistory();
};
byId("more").onclick = () => {
  limit = Math.min(2 * limit, MOST);
  refreshHistory();
};
