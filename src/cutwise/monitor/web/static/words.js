// The figures of a tool, in words. A status and a row of the magazine have the same fields for them.

const SIGNS = { continue: "\u2713", inspect: "\u25B2", change: "\u2716", unknown: "?", learning: "\u2026", new: "\u25CB" };
const LEARNING_CUTS = 3;

export const ENDS = [["", "(not known)"], ["worn", "was worn"], ["broken", "was broken"], ["early", "had life left"]];

export const toolName = (name) => (name === "tool" ? "unnamed tool" : /^\d/.test(name) ? `tool ${name}` : name);
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const moment = (time) => time.slice(0, 19).replace("T", " ");
export const actionText = (action) => `${SIGNS[action]} ${action.toUpperCase()}`;
export const joined = (parts, separator = ", ") => parts.filter(Boolean).join(separator);

/** While the load is being learned, there is nothing yet to advise from. */
export function shownAction({ action, standing }) {
  return action === "continue" && standing?.learning_cut ? "learning" : action;
}

export function elapsed(seconds) {
  if (seconds < 60) return `${seconds} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

/** Ages and lives in seconds are all shown in minutes, so that they can be compared. */
function span(value, unit, digits) {
  const shown = unit === "s" ? value / 60 : value;
  return Number(shown >= 10 ** digits ? Math.round(shown) : shown.toPrecision(digits));
}

const unitOf = (unit) => (unit === "s" ? "min" : (unit ?? ""));

/** The age is on the clock that gives the remaining life, if there is one. */
export function ageText(tool) {
  if (!tool.is_age_known) return "age not known";
  if (tool.model_age_unit === "cuts" && tool.model_age === tool.cuts) return "";
  if (tool.model_age != null) return `${span(tool.model_age, tool.model_age_unit, 3)} ${unitOf(tool.model_age_unit)}`.trim();
  return tool.cutting_min == null || tool.standing?.life_left != null ? "" : `${tool.cutting_min.toFixed(1)} min`;
}

export function wearText({ standing: row, measured_mm: measured }) {
  if (measured != null) return `flank wear ${measured} mm, measured`;
  if (row?.["wear_predicted [mm]"] != null) {
    const [wear, low, high] = ["predicted", "low", "high"].map((part) => row[`wear_${part} [mm]`].toFixed(2));
    return `flank wear ${wear} mm (${low} to ${high})`;
  }
  if (row?.learning_cut) return `learning, cut ${row.learning_cut} of ${Math.max(row.learning_cut, LEARNING_CUTS)}`;
  if (row?.level != null) return `load ${Math.round(100 * row.level)}% of baseline`;
  return row?.state ? `state: ${row.state}` : "";
}

export function lifeText({ standing: row }) {
  if (row?.life_left == null) return "";
  if (!row.life_left_high) return "none";
  const [life, least, most] = ["", "_low", "_high"].map((part) => span(row[`life_left${part}`], row.life_unit, 2));
  return `${life} ${unitOf(row.life_unit)} (${least} to ${most})`;
}

export function riskText({ standing: row }) {
  if (row?.risk == null) return "";
  return row.risk < 0.005 ? "under 1%" : `${Math.round(100 * row.risk)}%`;
}

/** Which tool an alarm is about. */
export const alarmTool = (alarm) => toolName(alarm.tool) + (alarm.is_latest_edge ? "" : " (an earlier edge)");
