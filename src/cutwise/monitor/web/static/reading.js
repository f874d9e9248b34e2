// The form for a reading of flank wear. It asks before it saves a value that is probably a slip.

import { element, put } from "./dom.js";
import { Question, field, number, numberInput, openForm, select, setOptions, wholeNumber } from "./form.js";
import { aboutTool, toolText } from "./forms.js";
import { ask, send, tell } from "./monitor.js";
import { counted, moment } from "./words.js";

const USUAL_LIMIT = 0.3, MOST_WEAR = 10, SCATTER = 0.05; // mm
const YOUNG = 5; // cuts, up to which a high reading may be meant for the edge before

export function edgeText(edge) {
  const when = edge.is_latest ? "the latest" : edge.finished && `until ${moment(edge.finished).slice(0, 16)}`;
  return `edge ${edge.edge}, ${counted(edge.cuts, "cut")}${when ? `, ${when}` : ""}`;
}

function checkUnit(wear, limit, go) {
  if (wear < 0) throw new Error("Flank wear cannot be negative.");
  if (wear <= 2.5 * limit) return go(wear);
  const likely = Number((wear / (wear > MOST_WEAR ? 1000 : wear > 25 * limit ? 100 : 10)).toPrecision(6));
  const hint = `Flank wear is entered in mm, and a tool is usually worn out at about ${limit} mm.`;
  throw new Question(`${hint} ${wear > MOST_WEAR ? `Did you measure ${wear} \u00B5m?` : `Is it really ${wear} mm?`}`, {
    ...(likely <= MOST_WEAR && { [`Save ${likely} mm`]: () => go(likely) }),
    ...(wear <= MOST_WEAR && { [`It really is ${wear} mm`]: () => go(wear) }),
  });
}

/** Wear never falls, and a new edge is not worn. `go` gets the edge and the cut on which to save the reading. */
function checkPlace(wear, edge, cut, edges, limit, go) {
  const asGiven = () => go(edge.id, cut), old = edges.find((own) => own.id === edge.replaces);
  const [earlierCut, earlier] = edge.readings.findLast(([own]) => own < cut) ?? [];
  if (earlier > wear + SCATTER) {
    throw new Question(`This edge had ${earlier} mm after cut ${earlierCut}, and wear does not fall. Was that reading a mistake?`, {
      [`Yes, replace ${earlier} mm after cut ${earlierCut}`]: () => go(edge.id, earlierCut),
      "No, keep both": asGiven,
    });
  }
  const isOldUnread = old?.cuts && !old.readings.some(([own]) => own === old.cuts);
  if (isOldUnread && edge.cuts <= YOUNG && !edge.already_cut_min && wear > limit / 2) {
    throw new Question(`This edge has made only ${counted(edge.cuts, "cut")}. Did you measure the old edge?`, {
      "Yes, the old edge": () => go(old.id, old.cuts),
      "No, this edge": asGiven,
    });
  }
  return asGiven();
}

/**
 * The edge and the cut are fixed when the form opens, so a cut that ends meanwhile does not get the reading.
 * `seen` is the status that was on the screen, and `wrong` is the cut of a reading that is to be corrected.
 */
export async function readingForm(machine, id, { seen = null, wrong = null } = {}) {
  let [tools, { edges, limit }] = await Promise.all([ask("magazine", { machine }), ask("edges", { machine, edge: id })]);
  const first = edges.find((own) => own.id === id);
  if (!first) throw new Error("This edge has been withdrawn.");
  if (seen) first.cuts = Math.min(first.cuts, seen.cuts);
  const others = tools.filter((tool) => tool.tool !== first.tool).map((tool) => [tool.tool_id, toolText(tool)]);
  const toolList = select([[id, toolText(tools.find((tool) => tool.tool === first.tool) ?? first)], ...others]);
  const edgeList = select([]), cut = numberInput(), note = element("p");
  const wear = numberInput(first.readings.find(([own]) => own === wrong)?.[1] ?? "", { autofocus: true });
  const chosen = () => edges.find((own) => own.id === Number(edgeList.value));

  function followEdge() {
    const edge = chosen(), readings = edge.readings.slice(-3).map(([own, value]) => `${value} mm after cut ${own}`);
    cut.value = edge.id === id && wrong ? wrong : edge.cuts;
    put(dialog.querySelector(".about"), aboutTool(machine, edge.tool, edge.edge));
    put(note, (edge.cuts ? `When you opened this form, its latest cut was number ${edge.cuts}.` : "This edge has not cut yet.") +
      (readings.length ? ` Readings so far: ${readings.join(", ")}.` : ""));
  }

  function followTool() {
    const latest = edges.find((own) => own.id === Number(toolList.value)), old = edges.find((own) => own.id === latest.replaces);
    setOptions(edgeList, edges.map((edge) => [edge.id, edgeText(edge)]), (!latest.cuts && old ? old : latest).id);
    followEdge();
  }

  async function record(value, edge, after) {
    const earlier = edges.find((own) => own.id === edge).readings.find(([own]) => own === after)?.[1], place = { edge, cut: after };
    const done = await send(machine, { event: "measured_wear", wear_mm: value, ...place, ...(wrong && { instead_of: { edge: id, cut: wrong } }) });
    const undo = earlier === undefined ? { event: "withdraw_wear" } : { event: "measured_wear", wear_mm: earlier };
    if (!wrong) tell(done, () => send(machine, { ...undo, ...place }));
  }

  function save() {
    if (!chosen()) throw new Error("Choose the tool and its edge again.");
    const [value, after, most] = [number(wear.value, "the flank wear in mm"), wholeNumber(cut.value, "the cut"), limit ?? USUAL_LIMIT];
    return checkUnit(value, most, (mm) =>
      (wrong ? record(mm, chosen().id, after) : checkPlace(mm, chosen(), after, edges, most, (...place) => record(mm, ...place))));
  }

  const dialog = openForm({
    id: "measured-wear",
    title: wrong ? "Correct a reading" : "Measured wear",
    about: " ",
    children: [field("Flank wear [mm]", wear), field("Tool", toolList), field("Edge", edgeList), field("After cut", cut), note],
    save,
    others: wrong ? { "Withdraw this reading": () => send(machine, { event: "withdraw_wear", edge: id, cut: wrong }) } : {},
  });
  edgeList.onchange = followEdge;
  toolList.onchange = async () => {
    const asked = toolList.value;
    edgeList.replaceChildren();
    try {
      const answer = await ask("edges", { machine, edge: asked });
      if (asked !== toolList.value) return;
      ({ edges, limit } = answer);
      followTool();
    } catch (failure) {
      put(note, failure.message);
    }
  };
  followTool();
}
