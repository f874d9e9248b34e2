// Names come from machines and people, so everything here inserts them as text, never as HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function put(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** A button whose `name` tells it from others with the same text, also for a screen reader. */
export function button(text, onclick, name = text) {
  return element("button", { type: "button", onclick, ariaLabel: name === text ? null : name }, text);
}

const contents = new WeakMap();

/** Give the target one child for each item. A child whose item has not changed stays, and so keeps the focus. */
export function fill(target, items, make) {
  const old = contents.get(target) ?? new Map(), made = new Map();
  const focused = target.contains(document.activeElement) ? document.activeElement : null;
  const children = items.map((item) => {
    let key = JSON.stringify(item);
    while (made.has(key)) key += "+";
    made.set(key, old.get(key) ?? make(item));
    return made.get(key);
  });
  for (const child of [...target.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, k) => target.children[k] === child || target.insertBefore(child, target.children[k] ?? null));
  contents.set(target, made);
  if (focused && focused !== document.activeElement) {
    [...target.querySelectorAll("button")].find((own) => own.ariaLabel === focused.ariaLabel)?.focus({ preventScroll: true });
  }
}

/** `columns` maps each header to a function that gives an item's cell. On a phone, each cell shows its header. */
export function showTable(table, columns, items) {
  const headers = Object.keys(columns), head = table.createTHead(), body = table.tBodies[0] ?? table.createTBody();
  fill(head, [headers], () => element("tr", {}, ...headers.map((header) => element("th", { scope: "col" }, header))));
  fill(body, items.map((item) => [headers, item]), ([, item]) => element("tr", {}, ...headers.map((header) => {
    const cell = element("td", {}, ...[columns[header](item)].flat());
    cell.dataset.header = header;
    return cell;
  })));
}

/** Open a modal dialog. It is removed when it closes, and the focus returns to where it was. */
export function openDialog(id, title, about, ...children) {
  document.querySelector("dialog")?.close();
  const opener = document.activeElement, heading = element("h2", { id: `${id}-title` }, title);
  const dialog = element("dialog", { id }, heading, element("p", { className: "about" }, about), ...children);
  dialog.setAttribute("aria-labelledby", heading.id);
  dialog.addEventListener("close", () => {
    dialog.remove();
    if (document.activeElement !== document.body || opener.isConnected) return;
    [...document.querySelectorAll("button")].find((own) => opener.ariaLabel && own.ariaLabel === opener.ariaLabel)?.focus();
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
