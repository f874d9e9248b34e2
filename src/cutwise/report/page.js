// Draws a report's plots, fits them and its tables to a phone or to paper, and lets the reader take them away.
const LEAST_PLOT_HEIGHT = 200, WIDE_PLOT = 640, PAPER_WIDTH = 660; // px
const isTouch = matchMedia("(pointer: coarse), (max-width: 40rem)").matches;

function addButton(parent, label, action) {
  const button = Object.assign(document.createElement("button"), { className: "save", textContent: label });
  button.onclick = () => action(button);
  parent.append(button);
}

// Long names in a legend or on an axis must not take the plot's own room.
async function makeRoom(place) {
  const area = place.querySelector(".draglayer .xy > rect");
  const lack = area ? LEAST_PLOT_HEIGHT - area.getBoundingClientRect().height : 0;
  if (lack <= 1) return false;
  place.style.height = `${place.offsetHeight + lack}px`;
  await Plotly.relayout(place, { autosize: true });
  return true;
}

function scaleForPrint(place) {
  const { offsetWidth: width, offsetHeight: height } = place;
  if (!width || matchMedia("print").matches) return;
  for (const layer of place.querySelectorAll(".main-svg")) layer.setAttribute("viewBox", `0 0 ${width} ${height}`);
  place.parentElement.style.cssText = `--aspect: ${width} / ${height}; --share: ${width < WIDE_PLOT ? 50 : 100}%`;
}

async function draw(place, number) {
  const { data, layout } = JSON.parse(place.firstElementChild.textContent);
  if (isTouch) { // a swipe scrolls the page
    layout.dragmode = false;
    for (const axis of [layout.xaxis, layout.yaxis]) if (axis) axis.fixedrange = true;
  }
  const isSolid = Boolean(layout.scene), format = isSolid ? "png" : "svg";
  const options = { responsive: true, displayModeBar: false, scrollZoom: false, staticPlot: isTouch && isSolid };
  await Plotly.newPlot(place, data, layout, options);
  for (let tries = 0; tries < 4 && await makeRoom(place); tries++);
  scaleForPrint(place);
  place.on("plotly_afterplot", () => scaleForPrint(place));
  const picture = () => ({ format, width: place.offsetWidth, height: place.offsetHeight, scale: isSolid ? 3 : 1 });
  addButton(place.parentElement, `Save as ${format.toUpperCase()}`, () =>
    Plotly.downloadImage(place, { ...picture(), filename: `plot-${number + 1}` }));
  if (isSolid) { // a printer gets nothing from WebGL
    const src = await Plotly.toImage(place, { ...picture(), scale: 2 });
    place.after(Object.assign(new Image(), { className: "printed", alt: "", src }));
  }
}

// As HTML for a word processor, and with tabs for a spreadsheet, in which no text may become a formula.
function copyTable(table, button) {
  const copy = table.cloneNode(true);
  for (const cell of copy.querySelectorAll("th, td")) {
    const text = cell.textContent.replace(/\s+/g, " ").trim();
    cell.textContent = /^[=@"]|^[-+](?![\d.,e+\-% ]*(\([\d.,e+\-% to]*\))?$)/.test(text) ? `'${text}` : text;
  }
  const text = [...copy.rows].map(row => [...row.cells].map(cell => cell.textContent).join("\t")).join("\n");
  navigator.clipboard.write([new ClipboardItem({ "text/html": copy.outerHTML, "text/plain": text })]).then(
    () => { button.textContent = "Copied"; },
    () => { button.textContent = "The browser refused. Select the table to copy it."; });
}

for (const table of document.querySelectorAll(".table table")) {
  table.style.width = "min-content";
  table.style.cssText = `--zoom: ${Math.min(1, PAPER_WIDTH / table.offsetWidth)}`;
  addButton(table.closest(".table"), "Copy table", button => copyTable(table, button));
}
Promise.all([...document.querySelectorAll(".figure")].map(draw)).then(() => document.body.classList.add("drawn"));
if (frameElement) { // in a notebook, which would fold a taller frame into a small box
  const fit = () => { frameElement.style.height = `${Math.min(document.documentElement.offsetHeight, 1400)}px`; };
  new ResizeObserver(fit).observe(document.body);
}
