// One machine in detail, with its magazine, and the tools that are due next across the shop.

import { button, byId, element, fill, put, showTable } from "./dom.js";
import { showEdge } from "./edge.js";
import { conditionsForm, newToolForm, retireForm, toolInUseForm } from "./forms.js";
import { ask, reporting, send } from "./monitor.js";
import { darkMode, draw } from "./plots.js";
import { readingForm } from "./reading.js";
import { SUDDEN } from "./tiles.js";
import * as words from "./words.js";

let shown = null, drawn = "";

function actionCell(tool) {
  const action = !tool.cuts && tool.is_age_known ? "new" : words.shownAction(tool);
  return element("span", { className: `badge ${action}` }, words.actionText(action));
}

function toolCell(tool) {
  const name = words.toolName(tool.tool), open = reporting(() => showEdge(tool.machine, tool.tool_id));
  return [button(name, open, `${name} on ${tool.machine}`), tool.is_in_use && element("small", {}, "in the spindle")];
}

/** A column that is empty for every tool is left out, as the remaining life is without a model. */
function showTools(table, tools, first = {}) {
  const optional = {
    "Wear or load": words.wearText,
    "Life left": words.lifeText,
    Risk: words.riskText,
    Why: (tool) => (tool.action === "continue" ? "" : tool.warnings.join(" ")),
  };
  const columns = {
    ...first,
    Tool: toolCell,
    Action: actionCell,
    Age: (tool) => words.joined([words.ageText(tool), words.counted(tool.cuts, "cut")]),
    ...Object.fromEntries(Object.entries(optional).filter(([, cell]) => tools.some((tool) => cell(tool)))),
  };
  showTable(table, columns, tools);
}

function facts(status) {
  const { model_age: age, model_age_unit: unit, cutting_min: minutes } = status;
  const byModel = { s: age / 60, min: age, h: age * 60 }[unit], isOtherClock = minutes > 0 && age && byModel > 1.5 * minutes;
  return words.joined([
    `In the spindle: ${words.toolName(status.tool)}, edge ${status.edge}`,
    words.counted(status.cuts, "cut"),
    words.ageText(status) + (status.is_age_known && words.ageText(status) ? " of cutting" : "") +
      (isOtherClock ? ", since the model counts each cut as long as those that it learned from" : ""),
    status.measured_mm != null && `measured wear ${status.measured_mm} mm`,
    ...Object.entries(status.conditions).map(([name, value]) => `${name} = ${value}`),
    status.counts.gaps && `samples were lost ${words.counted(status.counts.gaps, "time")}`,
    status.counts.duplicates && `${words.counted(status.counts.duplicates, "repeated input")} ignored`,
    status.counts.dropped && `${words.counted(status.counts.dropped, "faulty input")} dropped`,
  ], " \u00B7 ");
}

export function showMachine(status, shop, isLost) {
  if (status?.machine !== shown?.machine) {
    for (const id of ["tool-figures", "signal-figures"]) draw(byId(id), []);
    showTools(byId("magazine"), []);
    drawn = "";
  }
  shown = status;
  byId("detail").hidden = !status;
  if (!status) return;
  put(byId("name"), status.machine);
  for (const own of byId("actions").children) own.disabled = isLost || (own.id === "acknowledge" && !status.open_alarms);
  byId("retire-button").hidden = !shop.can_retire;
  const isWorstListed = status.alarms.some((alarm) => alarm.id === status.worst_alarm.id);
  const lines = [...status.alarms, ...(status.worst_alarm && !isWorstListed ? [status.worst_alarm] : [])].map((alarm) =>
    `${words.moment(alarm.raised)}, ${words.joined([words.alarmTool(alarm), SUDDEN.includes(alarm.kind) && shop.alarm_titles[alarm.kind]])}: ${alarm.message}`);
  if (status.open_alarms > lines.length) lines.push(`The history has ${status.open_alarms - lines.length} more that are open.`);
  fill(byId("alarms"), lines, (line) => element("li", {}, line));
  fill(byId("warnings"), status.warnings, (line) => element("li", {}, line));
  put(byId("facts"), facts(status));
}

/** An answer is dropped if another machine was chosen while it was on its way. */
async function askFor(machine, view, use) {
  const answer = await ask(view, { machine });
  if (shown?.machine === machine) use(answer);
}

export async function refreshTools() {
  const machine = shown?.machine, due = await ask("due");
  const hasSeveral = new Set(due.map((tool) => tool.machine)).size > 1 || due[0]?.machine !== machine;
  byId("due-section").hidden = !due.length || (due.length === 1 && !hasSeveral);
  showTools(byId("due"), due, hasSeveral ? { Machine: (tool) => tool.machine } : {});
  if (machine !== undefined) await askFor(machine, "magazine", (tools) => showTools(byId("magazine"), tools));
}

export async function refreshPlots() {
  const status = shown;
  if (!status || !window.Plotly) return;
  await askFor(status.machine, "signal", (figures) => draw(byId("signal-figures"), figures));
  const look = [byId("signal-figures").children.length, byId("detail").clientWidth, darkMode.matches];
  const key = JSON.stringify([status.tool_id, status.cuts, status.measured_mm, status.standing, look]);
  if (key === drawn) return;
  await askFor(status.machine, "tool", (figures) => {
    draw(byId("tool-figures"), figures);
    drawn = key;
  });
}

addEventListener("recorded", () => (drawn = ""));
for (const [id, act] of Object.entries({
  acknowledge: async () => {
    await send(shown.machine, { event: "acknowledge", up_to: shown.alarms[0].id });
    byId("name").focus();
  },
  "new-tool-button": () => newToolForm(shown.machine, shown.tool),
  "measured-wear-button": () => readingForm(shown.machine, shown.tool_id, { seen: shown }),
  "tool-in-use-button": () => toolInUseForm(shown.machine),
  "conditions-button": () => conditionsForm(shown.machine, shown),
  "end-of-cut": () => send(shown.machine, { event: "end_of_cut" }),
  "retire-button": () => retireForm(shown.machine),
})) byId(id).onclick = reporting(act);
