// A tile for each machine.

import { byId, element, put } from "./dom.js";
import { actionText, alarmTool, elapsed, joined, lifeText, riskText, shownAction, toolName, wearText } from "./words.js";

export const SUDDEN = ["missing_tool", "breakage", "overload"];
const NAMED_TOOLS = 3;
const tiles = new Map();

function newTile(machine) {
  const part = (className, tag = "span") => element(tag, { className });
  const title = element("span", { className: "title" }, part("machine", "b"), " ", part("tool"));
  const lines = ["alarm", "attention", "wear", "life", "cause", "idle"].map((name) => part(name));
  return element("a", { href: `#${new URLSearchParams({ machine })}` }, title, part("action", "strong"), ...lines);
}

function attentionText(tools) {
  return joined(["change", "inspect"].map((action) => {
    const names = tools.filter((own) => own.action === action).map((own) => toolName(own.tool));
    const more = names.length > NAMED_TOOLS ? ` and ${names.length - NAMED_TOOLS} more` : "";
    return names.length && `${actionText(action)} ${names.slice(0, NAMED_TOOLS).join(", ")}${more}`;
  }), "; ");
}

function showTile(tile, status, shop, isLost) {
  const action = isLost && status.action !== "change" ? "unknown" : shownAction(status), worst = status.worst_alarm;
  const isSudden = [worst, ...status.alarms].some((own) => SUDDEN.includes(own?.kind) && own.tool_id === status.tool_id);
  const others = status.open_alarms > 1 ? ` +${status.open_alarms - 1}` : "", hasFigures = !isLost && !isSudden;
  const texts = {
    machine: status.machine,
    tool: toolName(status.tool) + (status.is_cutting && !status.is_idle && !isLost ? ", cutting" : ""),
    action: actionText(action),
    alarm: worst && `ALARM: ${shop.alarm_titles[worst.kind]}, ${alarmTool(worst)}${others}`,
    attention: status.attention.length && `In the magazine: ${attentionText(status.attention)}`,
    wear: hasFigures && wearText(status),
    life: hasFigures && joined([lifeText(status) && `remaining life: ${lifeText(status)}`, riskText(status) && `risk ${riskText(status)}`]),
    cause: joined([
      isLost ? "The monitor does not answer." : Object.values(status.causes).join(" "),
      action === "unknown" && status.advice === "inspect" && `The last advice was ${actionText(status.advice)}.`,
    ], " "),
    idle: !isLost && status.is_idle && status.cuts && status.advice_age_s != null && `Idle. The last cut was ${elapsed(status.advice_age_s)} ago.`,
  };
  for (const [part, text] of Object.entries(texts)) put(tile.querySelector(`.${part}`), text || "");
  tile.className = `tile ${action}${isSudden ? " sudden" : ""}`;
}

export function showTiles(shop, chosen, isLost) {
  const names = shop.machines.map((status) => status.machine).sort((a, b) => a.localeCompare(b, undefined, { numeric: true }));
  for (const [name, tile] of tiles) {
    if (names.includes(name)) continue;
    tiles.delete(name);
    tile.remove();
  }
  names.forEach((name, k) => {
    if (tiles.has(name)) return;
    tiles.set(name, newTile(name));
    byId("machines").insertBefore(tiles.get(name), byId("machines").children[k] ?? null);
  });
  for (const status of shop.machines) {
    showTile(tiles.get(status.machine), status, shop, isLost);
    tiles.get(status.machine).ariaCurrent = names.length > 1 && status === chosen;
  }
}
