// The forms for tools, tool changes, conditions and machines.

import { button, element, put } from "./dom.js";
import { Question, asNumber, field, input, minutes, number, numberInput, openForm, select, wholeNumber } from "./form.js";
import { ask, send, tell } from "./monitor.js";
import { ENDS, counted, toolName } from "./words.js";

const ANOTHER = "";
export const aboutTool = (machine, tool, edge) => `On ${machine}: ${toolName(tool)}${edge ? `, edge ${edge}` : ""}`;
export const toolText = (tool) => toolName(tool.tool) + (tool.is_in_use ? " (in the spindle)" : "");

/** The same for T2, t02, "T 2" and 2. */
const looseName = (name) => name.toLowerCase().replace(/[\s_-]/g, "").replace(/^t(?=\d)/, "").replace(/(?<!\d)0+(?=\d)/g, "");

/** A list of the machine's tools, with a field for the name of another. */
function toolChoice(tools, chosen) {
  const list = select([...tools.map((tool) => [tool.tool, toolText(tool)]), [ANOTHER, "another tool\u2026"]], chosen);
  const name = input(), nameField = field("Its name", name);
  nameField.hidden = true;
  list.addEventListener("change", () => (nameField.hidden = list.value !== ANOTHER));
  return {
    list,
    fields: [field("Tool", list), nameField],
    use(work) {
      const typed = name.value.trim(), alike = tools.find((tool) => looseName(tool.tool) === looseName(typed));
      if (list.value !== ANOTHER) return work(list.value);
      if (!typed) throw new Error("Enter the tool's name.");
      if (!alike || alike.tool.toLowerCase() === typed.toLowerCase()) return work(alike?.tool ?? typed);
      throw new Question(`This machine already has ${toolName(alike.tool)}. Do you mean that one?`, {
        [`Yes, ${toolName(alike.tool)}`]: () => work(alike.tool),
        [`No, ${typed} is another tool`]: () => work(typed),
      });
    },
  };
}

export async function newToolForm(machine, chosen) {
  const tools = await ask("magazine", { machine }), choice = toolChoice(tools, chosen);
  const age = numberInput("0"), end = select(ENDS), endField = field("The old edge", end);
  const place = select([["magazine", "in the magazine"], ["spindle", "in the spindle now"]]), placeField = field("The new edge is", place);
  const inUse = tools.find((tool) => tool.is_in_use);

  async function save(name) {
    const isKnown = tools.some((tool) => tool.tool === name);
    const event = { tool: name, already_cut_min: minutes(age.value), end: (isKnown && end.value) || null, in_use: place.value === "spindle" };
    const done = await send(machine, { event: "new_tool", ...event });
    const edge = (await ask("magazine", { machine })).find((tool) => tool.tool.toLowerCase() === name.toLowerCase())?.tool_id;
    tell(done, edge && (async () => {
      await send(machine, { event: "withdraw_change", edge });
      if (event.in_use) await send(machine, { event: "tool", tool: inUse.tool });
    }));
  }

  const children = [...choice.fields, endField, placeField, field("Already cut for [min]", age)];
  const dialog = openForm({ id: "new-tool", title: "New tool", about: " ", children, save: () => choice.use(save) });
  function follow() {
    const name = choice.list.value;
    put(dialog.querySelector(".about"), aboutTool(machine, name || "another tool"));
    endField.hidden = name === ANOTHER;
    placeField.hidden = name === inUse.tool; // it then stays wherever it is when the form is saved
    place.value = name === ANOTHER && inUse.tool === "tool" ? "spindle" : "magazine";
  }
  choice.list.addEventListener("change", follow);
  follow();
}

export async function toolInUseForm(machine) {
  const tools = await ask("magazine", { machine }), inUse = tools.find((tool) => tool.is_in_use).tool, choice = toolChoice(tools, inUse);
  openForm({
    id: "tool-in-use",
    title: "Tool in use",
    about: `${aboutTool(machine, inUse)} is in the spindle`,
    children: [...choice.fields, element("p", {}, "A tool that was used before continues with its own wear, age and conditions.")],
    save: () => choice.use((tool) => send(machine, { event: "tool", tool })),
  });
}

const baseName = (header) => header.replace(/\s*[[(].*/, "").toLowerCase();

/** A field for each condition that the model knows, or that the tool has. More can be added. */
export async function conditionsForm(machine, tool) {
  const { fields } = await ask("edges", { machine, edge: tool.tool_id }), given = new Map(Object.entries(tool.conditions ?? {}));
  const rows = fields.map(({ header, choices, is_optional: isOptional }) => {
    const own = [...given.keys()].find((name) => baseName(name) === baseName(header)), value = given.get(own) ?? "";
    given.delete(own);
    const options = [...new Set(["", ...choices, String(value)])].map((choice) => [choice, choice || "(not given)"]);
    const control = choices.length ? select(options, value) : numberInput(value);
    return { name: own?.includes("[") ? own : header, control, isNumber: !choices.length, isNeeded: !isOptional };
  });
  rows.push(...[...given].map(([name, value]) => ({ name, control: input(value) })));
  const list = element("div", {}, ...rows.map((row) => field(row.name, row.control)));

  function addRow() {
    const row = { nameControl: input("", { placeholder: "ap [mm]" }), control: input() };
    rows.push(row);
    list.append(element("div", { className: "pair" }, field("Name and unit", row.nameControl), field("Value", row.control)));
    return row;
  }

  function conditions() {
    return Object.fromEntries(rows.flatMap(({ name, nameControl, control, isNumber, isNeeded }) => {
      const header = name ?? nameControl.value.trim(), text = control.value.trim();
      if (`${name ? "" : header}${text}`.includes("=")) throw new Error("Give each condition its own name and value, with no = sign.");
      if (!text && (isNeeded || (nameControl && header))) throw new Error(`Enter a value for ${header}.`);
      if (text && !header) throw new Error(`Enter a name for the value ${text}.`);
      return text ? [[header, isNumber ? number(text, header) : /[.,]/.test(text) ? (asNumber(text) ?? text) : text]] : [];
    }));
  }

  if (!rows.length) addRow();
  openForm({
    id: "conditions",
    title: "Conditions",
    about: aboutTool(machine, tool.tool),
    children: [list, element("p", {}, button("Add a condition", () => addRow().nameControl.focus()))],
    save: () => send(machine, { event: "conditions", tool: tool.tool, conditions: conditions() }),
  });
}

/** Correct or withdraw the change at which this edge was put in. */
export async function changeForm(machine, id) {
  const [{ edges }, tools] = await Promise.all([ask("edges", { machine, edge: id }), ask("magazine", { machine })]);
  const edge = edges.find((own) => own.id === id);
  if (!edge) throw new Error("This tool change has been withdrawn.");
  const old = edge.replaces && (await ask("edges", { machine, edge: edge.replaces })).edges.find((own) => own.id === edge.replaces);
  const age = numberInput(edge.already_cut_min ?? ""), end = select(ENDS, old?.ended ?? ""), after = numberInput(old?.cuts ?? 0);
  const withdraw = (tool) => send(machine, { event: "withdraw_change", edge: id, tool });
  const cuts = edge.cuts ? ` Its ${counted(edge.cuts, "cut")} will go to` : "";

  function askBeforeWithdrawing() {
    if (old || !edge.cuts) {
      throw new Question(`Was this edge never put in?${cuts && `${cuts} the edge before it.`}`, { "Yes, withdraw it": () => withdraw(null) });
    }
    const others = tools.filter((tool) => tool.tool_id !== id).map((tool) => [`To ${toolName(tool.tool)}`, () => withdraw(tool.tool)]);
    throw new Question(others.length ? `${cuts.trim()} the tool that you choose.` : "No other tool can take its cuts.", Object.fromEntries(others));
  }

  openForm({
    id: "correct-change",
    title: "Correct a tool change",
    about: aboutTool(machine, edge.tool, edge.edge),
    children: [
      old && field("The old edge", end),
      old && field(`It came out after its cut (the two edges have ${counted(old.cuts + edge.cuts, "cut")})`, after),
      field("The new edge had already cut for [min]", age),
    ],
    save: () => send(machine, {
      event: "correct_change",
      edge: id,
      already_cut_min: age.value.trim() ? minutes(age.value) : null,
      ...(old && { end: end.value || null, after_cut: wholeNumber(after.value, "the cut") }),
    }),
    others: { "Withdraw this change": askBeforeWithdrawing },
  });
}

export function missedChangeForm(machine, edge) {
  const after = numberInput(edge.cuts), end = select(ENDS);
  openForm({
    id: "missed-change",
    title: "Add a missed tool change",
    about: aboutTool(machine, edge.tool, edge.edge),
    children: [field(`A new edge was put in after cut (1 to ${edge.cuts})`, after), field("The old edge", end)],
    save: () => send(machine, { event: "add_change", edge: edge.id, after_cut: wholeNumber(after.value, "the cut"), end: end.value || null }),
  });
}

export function takeOutForm(machine, edge) {
  const end = select(ENDS.slice(1), "early");
  openForm({
    id: "take-out",
    title: "Take a tool out of the magazine",
    about: aboutTool(machine, edge.tool, edge.edge),
    children: [field("The edge", end), element("p", {}, "It keeps its history, and comes back if it is used again.")],
    async save() {
      const done = await send(machine, { event: "end_of_edge", edge: edge.id, end: end.value });
      tell(done, () => send(machine, { event: "end_of_edge", edge: edge.id, end: null }));
    },
  });
}

export function retireForm(machine) {
  openForm({
    id: "retire",
    title: "Retire a machine",
    about: machine,
    children: [element("p", {}, "Its tile goes, and its alarms are acknowledged. It keeps its history, and comes back if it sends signals.")],
    saveText: "Retire",
    save: () => send(machine, { event: "retire" }),
  });
}
