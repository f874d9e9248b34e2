// What all forms share: their fields, the reading of numbers, and questions before saving.

import { button, element, openDialog, put } from "./dom.js";

/** Thrown in place of saving. `answers` maps the text of each button to what it does; the first is the likeliest. */
export class Question extends Error {
  constructor(text, answers) {
    super(text);
    this.answers = answers;
  }
}

export const asNumber = (text) => (/^-?(\d+[.,]?\d*|[.,]\d+)$/.test(text.trim()) ? Number(text.replace(",", ".")) : null);

export function number(text, what) {
  if (asNumber(text) === null) throw new Error(`Enter ${what} as one number, with no unit.`);
  return asNumber(text);
}

export function wholeNumber(text, what) {
  if (!/^\d{1,9}$/.test(text.trim())) throw new Error(`Enter ${what} as a whole number.`);
  return Number(text);
}

export function minutes(text) {
  const value = number(text, "the minutes of cutting");
  if (value < 0 || value > 1e6) throw new Error("Enter how many minutes this edge has cut, or 0 for a fresh one.");
  return value;
}

let fields = 0;

/** The label is beside its control and not around it, so that a list's options are no part of its name. */
export function field(text, control) {
  control.id = `field-${++fields}`;
  return element("div", { className: "field" }, element("label", { htmlFor: control.id }, text), control);
}

export const input = (value = "", properties = {}) => element("input", { value, maxLength: 120, autocomplete: "off", ...properties });
export const numberInput = (value = "", properties = {}) => input(value, { inputMode: "decimal", ...properties });

/** `options` are pairs of a value and its text. */
export function setOptions(list, options, value) {
  list.replaceChildren(...options.map(([own, text]) => new Option(text, own, false, String(own) === String(value))));
  return list;
}

export const select = (options, value) => setOptions(element("select"), options, value);

/** Open a form, which closes when `save` succeeds. `about` names its machine and tool. */
export function openForm({ id, title, about, children = [], save, saveText = "Save", others = {} }) {
  const refusal = element("p", { className: "refusal", role: "alert", tabIndex: -1 }), answers = element("div", { className: "answers" });
  let isBusy = false;

  function answerWith(message, choices = {}) {
    put(refusal, message);
    answers.replaceChildren(...Object.entries(choices).map(([text, work]) => button(text, () => attempt(work))));
    if (answers.firstChild) refusal.focus(); // not an answer, which a second Enter would give unread
    answers.lastChild?.scrollIntoView({ block: "nearest" });
  }

  async function attempt(work) {
    if (isBusy) return;
    isBusy = true;
    try {
      await work();
      dialog.close();
    } catch (failure) {
      answerWith(failure.message, failure.answers);
    }
    isBusy = false;
  }

  const buttons = Object.entries(others).map(([text, work]) => button(text, () => attempt(work)));
  const bar = element("div", { className: "bar" }, element("button", { className: "main" }, saveText), ...buttons, button("Cancel", () => dialog.close()));
  const form = element("form", { oninput: () => answerWith("") }, ...children, refusal, answers, bar);
  form.onsubmit = (submission) => {
    submission.preventDefault();
    attempt(save);
  };
  const dialog = openDialog(id, title, about, form);
  return dialog;
}
