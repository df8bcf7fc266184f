// Gives each chart of a page its values on hover, and buttons that save it. chart_frame.cpp writes the figures.
"use strict";

const SVG = "http://www.w3.org/2000/svg";

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addShape(parent, tag, attributes, text = "") {
  const shape = parent.appendChild(document.createElementNS(SVG, tag));
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
  return shape;
}

function show(value) {
  if (typeof value !== "number") return value;
  if (value !== 0 && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e15)) return value.toExponential(3);
  const digits = Math.abs(value) >= 1e4 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 5 };
  return value.toLocaleString("en", digits);
}

// The series and the row of values that a mark stands for; of a line, those of its point number `point`.
function valuesOf(table, mark, point = 0) {
  const [series, row] = mark.dataset.row.split(" ").map(Number);
  const { name, rows } = table.series[series];
  return { name, row: rows[row + point], colour: mark.closest("g").getAttribute("class") };
}

// Each line's point that is nearest to the pointer, unless the line ends well before it.
function nearestPoints(plot, table, pointer) {
  const frame = plot.getBoundingClientRect();
  const found = [];
  for (const line of plot.querySelectorAll("polyline")) {
    const points = Array.from(line.points, ({ x, y }) => ({ x: (x * frame.width) / 100, y }));
    const gaps = points.map(({ x }) => Math.abs(frame.left + x - pointer.x));
    const least = Math.min(...gaps);
    // Where several share a pixel, as at a spike, the pointer's height chooses.
    const miss = (i) => (gaps[i] > least + 2 ? Infinity : Math.abs(frame.top + points[i].y - pointer.y));
    const best = gaps.reduce((chosen, _, i) => (miss(i) < miss(chosen) ? i : chosen), 0);
    const isBeside = pointer.x < frame.left + points[0].x || pointer.x > frame.left + points.at(-1).x;
    if (!isBeside || least < 30) found.push({ ...valuesOf(table, line, best), place: points[best] });
  }
  return found;
}

// Later marks lie on top, and win a tie.
function nearestMark(plot, table, pointer) {
  let best = { gap: 24 };
  for (const mark of plot.querySelectorAll("[data-row]:not(polyline)")) {
    const { left, right, top, bottom } = mark.getBoundingClientRect();
    const gap = Math.hypot(
      Math.max(left - pointer.x, pointer.x - right, 0),
      Math.max(top - pointer.y, pointer.y - bottom, 0),
    );
    if (gap <= best.gap) best = { gap, mark };
  }
  return best.mark ? [valuesOf(table, best.mark)] : [];
}

function describe(tip, table, { name, row, colour }) {
  const entry = add(tip, "div");
  add(entry, "i", { className: `box ${colour}` });
  if (name) add(entry, "b", { textContent: `${name} ` });
  const columns = table.columns.slice(1);
  const cells = row.map((value, i) => (typeof value === "number" ? `${columns[i]}: ${show(value)}` : value));
  // A moment has one time.
  if (columns[0] === "row" && row[1] === row[2]) cells.splice(1, 2, cells[1].replace("from, ", ""));
  add(entry, "span", { textContent: cells.filter(Boolean).join(" · ") });
}

function followPointer(figure, plot, table) {
  const tip = add(document.body, "div", { className: "tip", hidden: true });
  const rings = addShape(plot, "g", { class: "rings" });
  const clear = () => {
    tip.hidden = true;
    tip.replaceChildren();
    rings.replaceChildren();
  };
  const update = ({ clientX: x, clientY: y }) => {
    clear();
    for (const found of [...nearestPoints(plot, table, { x, y }), ...nearestMark(plot, table, { x, y })]) {
      describe(tip, table, found);
      if (found.place)
        addShape(rings, "circle", { class: `ringed ${found.colour}`, cx: found.place.x, cy: found.place.y, r: 5 });
      tip.hidden = false;
    }
    const { clientWidth, clientHeight } = document.documentElement;
    tip.style.left = "0";
    const left = x + 14 + tip.offsetWidth > clientWidth ? x - 14 - tip.offsetWidth : x + 14;
    const top = y + 14 + tip.offsetHeight > clientHeight ? y - 14 - tip.offsetHeight : y + 14;
    Object.assign(tip.style, { left: `${Math.max(left, 0)}px`, top: `${Math.max(top, 0)}px` });
  };
  const area = figure.querySelector(".plot");
  area.addEventListener("pointermove", update);
  area.addEventListener("pointerdown", update);
  // A finger leaves as it is lifted, and its reader still wants to see the values.
  area.addEventListener("pointerleave", (event) => event.pointerType === "touch" || clear());
  document.addEventListener("pointerdown", clear, true);
  document.addEventListener("scroll", clear);
}

function csv(table) {
  // A spreadsheet would take text that starts so for a formula, a number or a date.
  const asText = (text) => (/^[\s=+\-@＝＋－＠]|^[\d.]+([-/:e]\S*)?$/i.test(text) ? `'${text}` : text);
  const cell = (value) => (typeof value === "number" ? value : `"${asText(value).replaceAll('"', '""')}"`);
  const rows = table.series.flatMap(({ name, rows }) => rows.map((row) => [name, ...row]));
  // Without the byte-order mark, Excel would not take it for UTF-8.
  return `\uFEFF${[table.columns, ...rows].map((row) => `${row.map(cell).join(",")}\r\n`).join("")}`;
}

// Copies shapes with their places in pixels and their styles as attributes, which any program can read.
function flatten(source, target, width) {
  const styles = ["fill", "stroke", "stroke-width", "stroke-dasharray", "stroke-linejoin", "opacity"];
  for (const shape of source.querySelectorAll("line, rect, polyline, text, g:not(.rings) > circle")) {
    const attributes = {};
    for (const { name, value } of shape.attributes) {
      if (name !== "class" && name !== "data-row")
        attributes[name] = value.endsWith("%") ? ((parseFloat(value) * width) / 100).toFixed(1) : value;
    }
    if (shape.points)
      attributes.points = Array.from(shape.points, ({ x, y }) => `${((x * width) / 100).toFixed(1)},${y.toFixed(1)}`).join(" ");
    const style = getComputedStyle(shape);
    for (const name of shape.tagName === "text" ? ["fill", "text-anchor"] : styles)
      attributes[name] = style.getPropertyValue(name).replaceAll("px", "");
    addShape(target, shape.tagName, attributes, shape.textContent);
  }
}

function standaloneSvg(figure, plot) {
  const [width, top] = [760, 48];
  const left = 16 + parseFloat(plot.parentNode.style.paddingLeft);
  const { color, backgroundColor } = getComputedStyle(figure);
  const root = addShape(document.createDocumentFragment(), "svg", { width, "font-family": "sans-serif", "font-size": 12, fill: color });
  const title = figure.querySelector("figcaption").textContent;
  addShape(root, "title", {}, title);
  const background = addShape(root, "rect", { width, fill: backgroundColor });
  addShape(root, "text", { x: 16, y: 26, "font-size": 15, "font-weight": "bold" }, title);
  flatten(plot, addShape(root, "g", { transform: `translate(${left} ${top})` }), width - left - 36);

  const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: "12px sans-serif" });
  let [x, y] = [16, top + plot.height.baseVal.value + 16];
  for (const entry of figure.querySelectorAll(".legend span")) {
    const room = 40 + ruler.measureText(entry.textContent).width;
    if (x > 16 && x + room > width) [x, y] = [16, y + 18];
    const key = entry.firstChild;
    const dashes = key.matches(".dash") ? "5 3" : "none";
    const line = { stroke: getComputedStyle(key).color, "stroke-width": key.matches(".line, .dash") ? 2 : 10 };
    addShape(root, "line", { x1: x, x2: x + 13, y1: y - 4, y2: y - 4, "stroke-dasharray": dashes, ...line });
    addShape(root, "text", { x: x + 19, y }, entry.textContent);
    x += room;
  }
  const note = figure.querySelector("small").textContent;
  if (note) addShape(root, "text", { x: 16, y: (y += 20), "font-size": 11 }, note);
  for (const shape of [root, background]) shape.setAttribute("height", y + 14);
  root.setAttribute("viewBox", `0 0 ${width} ${y + 14}`);
  // XML has no place for these two.
  return new XMLSerializer().serializeToString(root).replace(/[\uFFFE\uFFFF]/g, "\uFFFD");
}

function addSaving(figure, formats) {
  const title = figure.querySelector("figcaption").textContent;
  const name = (title.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? ["chart"]).join("-").slice(0, 60);
  const buttons = add(figure, "div", { className: "save" });
  for (const [format, type, content] of formats) {
    add(buttons, "button", { textContent: format, title: `Save this chart as ${format}` }).onclick = () => {
      const url = URL.createObjectURL(new Blob([content()], { type }));
      Object.assign(document.createElement("a"), { href: url, download: `${name}.${format.toLowerCase()}` }).click();
      setTimeout(() => URL.revokeObjectURL(url), 60000);
    };
  }
}

for (const figure of document.querySelectorAll("figure[data-values]")) {
  const table = JSON.parse(figure.dataset.values);
  const plot = figure.querySelector("svg");
  followPointer(figure, plot, table);
  addSaving(figure, [
    ["SVG", "image/svg+xml", () => standaloneSvg(figure, plot)],
    ["CSV", "text/csv", () => csv(table)],
  ]);
}
