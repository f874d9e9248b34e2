// The page: which view is shown, and keeping it up to date.

import { byId, put } from "./dom.js";
import { chooseMachine, refreshHistory } from "./history.js";
import { refreshPlots, refreshTools, showMachine } from "./machine.js";
import { TIMEOUT, ask, tell } from "./monitor.js";
import { showTiles } from "./tiles.js";

const POLL = 400, TOOLS_POLL = 1000, HISTORY_POLL = 3000; // ms
let shop = null, heard = Date.now(), requests = 0, answered = 0;

const route = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const isHistory = () => route().view === "history";

function chosen() {
  return shop.machines.find((status) => status.machine === route().machine) ?? (shop.machines.length === 1 ? shop.machines[0] : null);
}

function notice(id, text) {
  put(byId(id), text || "");
  byId(id).hidden = !text;
}

function show() {
  const isGone = Date.now() - heard > TIMEOUT, isLost = isGone && !shop?.is_replay; // what a replay showed stays true
  notice("lost", isLost && `No connection to the monitor since ${new Date(heard).toLocaleTimeString()}. This page is out of date.`);
  document.body.classList.toggle("lost", isLost);
  byId("shop").hidden = isHistory();
  byId("history").hidden = !isHistory();
  for (const [id, isOwn] of [["to-shop", !isHistory()], ["to-history", isHistory()]]) {
    byId(id).ariaCurrent = isOwn ? "page" : "false";
    byId(id).hash = new URLSearchParams({ view: id.slice(3), ...(route().machine && { machine: route().machine }) });
  }
  if (!shop) return;
  put(byId("about"), `${shop.source}, ${shop.judged_by}`);
  notice("caveat", shop.caveat);
  notice("ended", shop.is_replay && (isGone || shop.has_ended) &&
    (isGone ? "The replay has ended, and the monitor has stopped. This is the last that it showed." : "The replay has ended. This is how it left the tools."));
  notice("waiting", !shop.machines.length && (shop.link ?? "No machine has sent data yet."));
  put(byId("counts"), shop.counts.dropped ? `Dropped messages: ${shop.counts.dropped}.` : "");
  showTiles(shop, chosen(), isLost);
  showMachine(isHistory() ? null : chosen(), shop, isGone);
}

async function refresh() {
  const request = ++requests, answer = await ask("machines", { page: true });
  if (request < answered) return;
  answer.machines = answer.machines.filter((status) => status.has_tile);
  [shop, heard, answered] = [answer, Date.now(), request];
  show();
}

const quietly = (work) => work().catch(() => {}); // `show` reports a lost connection

async function repeat(work, pause, isWanted = () => true) {
  if (isWanted()) await quietly(work);
  setTimeout(repeat, pause, work, pause, isWanted);
}

function refreshView() {
  for (const work of isHistory() ? [refreshHistory] : [refreshTools, refreshPlots]) quietly(work);
}

function follow() {
  if (isHistory()) chooseMachine(route().machine ?? "");
  show();
  refreshView();
}

addEventListener("recorded", () => quietly(refresh).then(refreshView));
addEventListener("hashchange", () => {
  tell("");
  follow();
  if (byId("detail").hidden || !route().machine || route().view) return;
  byId("name").focus({ preventScroll: true });
  if (byId("actions").getBoundingClientRect().bottom > innerHeight) byId("detail").scrollIntoView();
});
setInterval(show, POLL);
await quietly(refresh);
follow();
repeat(refresh, POLL);
repeat(refreshPlots, POLL);
repeat(refreshTools, TOOLS_POLL, () => !isHistory());
repeat(refreshHistory, HISTORY_POLL, isHistory);
