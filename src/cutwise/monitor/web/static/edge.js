// One cutting edge: its curve, its readings, and what can be done with it.

import { button, element, fill, openDialog, put } from "./dom.js";
import { field, select } from "./form.js";
import { aboutTool, changeForm, conditionsForm, missedChangeForm, newToolForm, takeOutForm } from "./forms.js";
import { ask, reporting } from "./monitor.js";
import { draw, plotlyLoaded } from "./plots.js";
import { edgeText, readingForm } from "./reading.js";
import { ENDS, joined, moment } from "./words.js";

export async function showEdge(machine, id) {
  const [{ edges }, tools] = await Promise.all([ask("edges", { machine, edge: id }), ask("magazine", { machine })]);
  if (!edges.some((edge) => edge.id === id)) throw new Error("This edge has been withdrawn.");
  const list = select(edges.map((edge) => [edge.id, edgeText(edge)]), id), facts = element("p");
  const figures = element("div", { className: "figures" }), readings = element("div", { className: "bar" }), bar = element("div", { className: "bar" });
  const dialog = openDialog("edge", "Cutting edge", " ", field("Edge", list), facts, figures, readings, bar);
  dialog.addEventListener("close", () => draw(figures, []));

  async function follow() {
    const edge = edges.find((own) => own.id === Number(list.value)), tool = tools.find((own) => own.tool_id === edge.id);
    const actions = {
      "Measured wear": edge.cuts && (() => readingForm(machine, edge.id)),
      "New tool": tool && (() => newToolForm(machine, tool.tool)),
      Conditions: tool && !tool.is_in_use && (() => conditionsForm(machine, tool)),
      "Correct its tool change": () => changeForm(machine, edge.id),
      "Add a missed change": edge.cuts && (() => missedChangeForm(machine, edge)),
      "Take it out": tool && !tool.is_in_use && (() => takeOutForm(machine, edge)),
      Close: () => dialog.close(),
    };
    put(dialog.querySelector(".about"), aboutTool(machine, edge.tool, edge.edge));
    put(facts, joined([`It was put in at ${moment(edge.started)}.`, edge.ended && `It came out because it ${new Map(ENDS).get(edge.ended)}.`, ...(tool?.warnings ?? [])], " "));
    bar.replaceChildren(...Object.entries(actions).filter(([, act]) => act).map(([text, act]) => button(text, reporting(act))));
    fill(readings, edge.readings.slice(-10).map((reading) => [edge.id, ...reading]), ([own, cut, wear]) =>
      button(`Correct ${wear} mm after cut ${cut}`, reporting(() => readingForm(machine, own, { wrong: cut }))));
    draw(figures, []);
    const [answer] = await Promise.all([ask("tool", { machine, edge: edge.id }), plotlyLoaded()]);
    if (dialog.open && Number(list.value) === edge.id) draw(figures, answer);
  }

  list.onchange = reporting(follow);
  await follow();
}
