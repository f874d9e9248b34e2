// Asking the monitor, and sending it events.

import { byId, put } from "./dom.js";

export const TIMEOUT = 3000; // ms
const EVENT_TIMEOUT = 60000, REPLY_SHOWN = 120000;
const NO_ANSWER = "The monitor does not answer. Check that it is running, and try again.";
let fading;

export function address(view, query = {}) {
  return new URL(`api/${view}?${new URLSearchParams(query)}`, location.origin + location.pathname);
}

async function request(url, options, timeout) {
  let response, content;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(timeout), ...options });
    content = await response.json();
  } catch {
    throw new Error(NO_ANSWER);
  }
  if (!response.ok) throw new Error(content.error ?? "The monitor did not understand this. Reload the page.");
  return content;
}

export const ask = (view, query, timeout = TIMEOUT) => request(address(view, query), {}, timeout);

/** Returns the monitor's sentence about what it did, which is also shown. */
export async function send(machine, event) {
  const body = JSON.stringify({ machine, ...event }), headers = { "Content-Type": "application/json" };
  const { done } = await request(address("events"), { method: "POST", headers, body }, EVENT_TIMEOUT);
  tell(done);
  dispatchEvent(new Event("recorded"));
  return done;
}

/** Show a sentence at the foot of the page. `undo` takes back what it reports. */
export function tell(text, undo = null) {
  clearTimeout(fading);
  if (text) fading = setTimeout(tell, REPLY_SHOWN, "");
  put(byId("done"), text);
  byId("dismiss").hidden = !text;
  byId("dismiss").onclick = () => tell("");
  byId("undo").hidden = !undo;
  byId("undo").onclick = reporting(() => (tell(""), undo()));
}

/** A handler that shows its failure as a sentence. */
export const reporting = (work) => async () => {
  try {
    await work();
  } catch (failure) {
    tell(failure.message);
  }
};
