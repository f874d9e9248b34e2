// Draws the monitor's figures, in the page's colours.

import { element } from "./dom.js";

export const darkMode = matchMedia("(prefers-color-scheme: dark)");
const IN_THE_DARK = {
  "#111111": "#f2f4f7", "#555555": "#b8c0ca", "#0072b2": "#56b4e9", "#c0271a": "#ff8a7d",
  "rgba(0, 114, 178, 0.18)": "rgba(86, 180, 233, 0.28)",
};

function themed(figure) {
  const isColour = (key) => darkMode.matches && key.endsWith("color");
  const { data, layout } = JSON.parse(JSON.stringify(figure), (key, value) => (isColour(key) && IN_THE_DARK[value]) || value);
  const style = getComputedStyle(document.body), gridcolor = style.getPropertyValue("--rule");
  Object.assign(layout, { paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)" });
  layout.font.color = style.color;
  layout.xaxis.gridcolor = layout.yaxis.gridcolor = gridcolor;
  return { data, layout };
}

/** Replace the plots in this place. With no figures, it is emptied. */
export function draw(place, figures) {
  while (place.children.length > figures.length) {
    window.Plotly?.purge(place.lastChild);
    place.lastChild.remove();
  }
  while (place.children.length < figures.length) place.append(element("div", { className: "figure", role: "img" }));
  figures.map(themed).forEach(({ data, layout }, k) => {
    const target = place.children[k];
    target.ariaLabel = `Plot of ${layout.yaxis.title.text || "the state"}`;
    Plotly.react(target, data, { ...layout, width: target.clientWidth, height: target.clientHeight }, { staticPlot: true });
  });
}

export async function plotlyLoaded() {
  if (!window.Plotly) await new Promise((done) => document.querySelector("script[async]").addEventListener("load", done));
}
