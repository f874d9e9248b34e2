// The profiler. It computes the expressions of response/expressions.py, and draws them.
(() => {
  const root = document.querySelector(".profiler");
  const { program, setting, inputs, outputs, warnings } = JSON.parse(root.querySelector("script").textContent);
  const POINTS = 25, WIDTH = 200, HEIGHT = 130, LEFT = 44, RIGHT = 194, TOP = 6, BOTTOM = 112;

  const ELEMENTWISE = {
    "+": (a, b) => a + b, "-": (a, b) => a - b, "*": (a, b) => a * b, "/": (a, b) => a / b, ">": (a, b) => +(a > b),
    max: Math.max, min: Math.min, exp: Math.exp, ln: Math.log, sqrt: Math.sqrt,
  };
  const TOTALS = { sum: [0, (t, x) => t + x], squares: [0, (t, x) => t + x * x], least: [Infinity, Math.min] };

  for (const node of program) {
    node.numbers = new Float64Array(Uint8Array.from(atob(node.numbers), (letter) => letter.charCodeAt(0)).buffer);
    node.operands = node.operands.map((place) => program[place]);
    [node.rows, node.columns] = node.shape;
    node.rowStride = node.rows > 1 ? node.columns : 0;
    node.columnStride = +(node.columns > 1);
    if (node.operation === "constant") node.values = node.numbers;
    else node.values = node.operation === "step" ? node.operands[0].values : new Float64Array(node.rows * node.columns);
  }

  function compute({ operation, operands, numbers, values, rows, columns }, at) {
    const [a, b = a] = operands;
    if (operation in ELEMENTWISE) {
      const combine = ELEMENTWISE[operation];
      for (let r = 0, k = 0; r < rows; r++)
        for (let c = 0; c < columns; c++)
          values[k++] = combine(
            a.values[r * a.rowStride + c * a.columnStride], b.values[r * b.rowStride + c * b.columnStride]);
    } else if (operation in TOTALS) {
      const [start, add] = TOTALS[operation];
      for (let r = 0; r < rows; r++)
        values[r] = a.values.subarray(r * a.columns, (r + 1) * a.columns).reduce((t, x) => add(t, x), start);
    } else if (operation === "product") {
      const width = numbers.length / values.length, vector = a.values;
      for (let k = 0; k < values.length; k++) {
        const first = Math.floor(k / columns) * a.rowStride;
        let total = 0;
        for (let j = 0; j < width; j++) total += numbers[k * width + j] * vector[first + j];
        values[k] = total;
      }
    } else if (operation === "ranked") {
      const sorted = a.values.slice().sort();
      numbers.forEach((rank, k) => (values[k] = sorted[rank]));
    } else if (operation === "stack") operands.forEach((own, k) => (values[k] = own.values[0]));
    else if (operation === "item") for (let r = 0; r < rows; r++) values[r] = a.values[r * a.columns + numbers[0]];
    else if (operation === "input") values[0] = at[numbers[0]];
  }

  // For each output: the prediction, and the low and the high end of its interval.
  function predict(at) {
    for (const node of program) compute(node, at);
    return outputs.map((output) => output.ends.map((place) => program[place].values[0]));
  }

  function add(parent, tag, attributes = {}, text = "") {
    const isDrawn = tag === "svg" || parent instanceof SVGElement;
    const element = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return parent.appendChild(element);
  }

  // A number with the digits that show a hundredth of `span`.
  function short(value, span) {
    const digits = Math.floor(Math.log10(Math.abs(value))) - Math.floor(Math.log10(span)) + 3;
    return String(+value.toPrecision(Math.min(Math.max(digits || 6, 3), 9)));
  }

  function ticks(low, high) {
    const power = 10 ** Math.floor(Math.log10((high - low) / 4));
    const step = [1, 2, 5, 10].find((own) => (high - low) / (own * power) <= 4.5) * power;
    const first = Math.ceil(low / step), count = Math.floor(high / step) - first + 1;
    return Array.from({ length: count }, (_, k) => +((first + k) * step).toPrecision(12));
  }

  function draw(input, k, o, [bottom, top]) {
    const svg = input.plots[o], { categories, low, high, levels } = input, margin = categories.length ? 0.5 : 0;
    const x = (value) => LEFT + ((value - low + margin) / (high - low + 2 * margin)) * (RIGHT - LEFT);
    const y = (value) => BOTTOM - ((value - bottom) / (top - bottom)) * (BOTTOM - TOP);
    const line = (x1, y1, x2, y2, style) => add(svg, "line", { x1, y1, x2, y2, ...style });
    const path = (end) => levels.map((level, j) => `${x(level)},${y(input.curve[j][o][end])}`);
    svg.replaceChildren();
    for (const tick of ticks(bottom, top)) {
      const label = String(tick).length > 6 ? tick.toExponential().replace("+", "") : tick;
      line(LEFT, y(tick), RIGHT, y(tick), { stroke: "#e3e7ec" });
      add(svg, "text", { x: LEFT - 4, y: y(tick) + 4, "text-anchor": "end" }, label);
    }
    if (categories.length) {
      const room = Math.floor((RIGHT - LEFT) / 6.5 / levels.length);
      levels.forEach((level, j) => {
        const [middle, from, to] = input.curve[j][o], name = categories[level];
        line(x(level), y(from), x(level), y(to), { stroke: "#c6dfee", "stroke-width": Math.min(room * 4, 12) });
        add(add(svg, "circle", { cx: x(level), cy: y(middle), r: 3, fill: "#0072b2" }), "title", {}, name);
        const label = name.length <= room ? name : room > 2 ? `${name.slice(0, room - 1)}\u2026` : "";
        add(svg, "text", { x: x(level), y: HEIGHT - 4, "text-anchor": "middle" }, label);
      });
    } else {
      add(svg, "polygon", { points: [...path(1), ...path(2).reverse()].join(" "), fill: "#0072b2", opacity: 0.18 });
      add(svg, "polyline", { points: path(0).join(" "), fill: "none", stroke: "#0072b2", "stroke-width": 2 });
      add(svg, "text", { x: LEFT, y: HEIGHT - 4 }, short(low, high - low));
      add(svg, "text", { x: RIGHT, y: HEIGHT - 4, "text-anchor": "end" }, short(high, high - low));
    }
    line(x(setting[k]), TOP, x(setting[k]), BOTTOM, { stroke: "#d55e00", "stroke-dasharray": 3 });
    add(svg, "circle", { cx: x(setting[k]), cy: y(outputs[o].now), r: 3.5, fill: "#d55e00" });
  }

  function showValues() {
    predict(setting).forEach(([middle, low, high], o) => {
      const span = high - low > 1e-9 * Math.abs(middle) ? high - low : Math.abs(middle) / 1000;
      outputs[o].now = middle;
      outputs[o].value.textContent = short(middle, span);
      outputs[o].interval.textContent = ` (${short(low, span)} to ${short(high, span)})`;
    });
    const sentences = [
      ...inputs.map((input) => `${input.name} is outside its range in the trials.`),
      "This combination is far from the trials.",
      "A run may fail at this setting.",
    ];
    const given = sentences.filter((_, k) => k < warnings.length && program[warnings[k]].values[0] > 0);
    root.querySelector(".warning").textContent = given.join(" ");
  }

  // A large model's curves take a while, so the sliders get a turn in between. A later move ends this update.
  let latest = 0;
  async function update() {
    const own = ++latest, drawn = inputs.filter((input) => input.plots.length);
    let pause = performance.now();
    showValues();
    for (const input of drawn) {
      input.curve = input.levels.map((level) => predict(setting.map((x, k) => (inputs[k] === input ? level : x))));
      if (performance.now() - pause < 80) continue;
      await new Promise((resume) => setTimeout(resume));
      if (own !== latest) return;
      pause = performance.now();
    }
    outputs.forEach((output, o) => {
      const shown = [output.low, output.high, ...drawn.flatMap((input) => input.curve.flatMap((ends) => ends[o]))];
      const low = Math.min(...shown), high = Math.max(...shown), pad = (high - low) / 30 + 1e-6 * Math.abs(high) || 1;
      for (const input of drawn) draw(input, inputs.indexOf(input), o, [low - pad, high + pad]);
    });
  }

  for (const output of outputs) {
    const place = add(root.querySelector(".values"), "div", {}, `${output.header}: `);
    [output.value, output.interval] = [add(place, "b"), add(place, "span")];
  }
  inputs.forEach((input, k) => {
    const { header, categories, low, high } = input;
    input.plots = [];
    if (low === high) return;
    const card = add(root.querySelector(".inputs"), "div", { class: "input" }), label = add(card, "label", {}, header);
    const field = categories.length ? add(label, "select") : add(label, "input", { type: "number", step: "any" });
    categories.forEach((name, value) => add(field, "option", { value }, name));
    const step = categories.length ? 1 : "any", count = categories.length || POINTS;
    const slider = add(card, "input", { type: "range", min: low, max: high, step, "aria-label": header });
    const tidy = (value) => Math.min(Math.max(+short(value, (high - low) / 5), low), high);
    field.value = slider.value = setting[k] = tidy(setting[k]);
    input.levels = Array.from({ length: count }, (_, j) => (step === 1 ? j : low + (j * (high - low)) / (count - 1)));
    slider.oninput = () => {
      field.value = setting[k] = tidy(+slider.value);
      update();
    };
    field.oninput = () => {
      if (field.value === "") return;
      slider.value = setting[k] = +field.value;
      update();
    };
    for (const output of input.hasCurves ? outputs : []) {
      add(card, "div", { class: "caption" }, output.header);
      const title = `${output.header} against ${header}`;
      input.plots.push(add(card, "svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title }));
    }
  });
  update();
})();
