// The data, and making elements and figures. Text enters the page only as text nodes.

const report = JSON.parse(document.getElementById("data").textContent);

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (value !== undefined) node.setAttribute(key, value);
  }
  node.append(...children.flat(2).filter(Boolean));
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (...text) => html("p", { class: "note" }, text);
const swatch = (colour) => html("i", { class: "swatch", style: `background: ${colour}` });
const card = (...children) => html("div", { class: "card" }, children);
const row = (...children) => html("div", { class: "row" }, children);
const legend = (items) =>
  html("div", { class: "legend" },
    items.map(({ colour, name }) => html("span", {}, swatch(colour), name)));

const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const colourOf = (index) => `var(--c${index % 8})`;
const shorten = (text, most) => (text.length > most ? text.slice(0, most - 1) + "…" : text);

const TIME_UNITS = [[3600e9, "h"], [60e9, "min"], [1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];
const SIZE_UNITS = ["TiB", "GiB", "MiB", "KiB", "B"].map((name, at) => [1024 ** (4 - at), name]);
const PERCENT_UNITS = [[1, "%"]];

const unitFor = (value, units) => units.find(([size]) => value >= size) ?? units.at(-1);

function inUnits(value, units) {
  const [size, name] = unitFor(value, units);
  const scaled = value / size;
  const decimals = size === 1 || scaled >= 99.95 ? 0 : scaled >= 9.995 ? 1 : 2;
  return scaled.toFixed(decimals) + (name === "%" ? "" : " ") + name;
}

const duration = (nanoseconds) => inUnits(nanoseconds, TIME_UNITS);
const size = (bytes) => inUnits(bytes, SIZE_UNITS);
const count = (number) => number.toLocaleString("en-US");
const counted = (number, one, many = one + "s") => `${count(number)} ${number === 1 ? one : many}`;
const percent = (share) => (100 * share).toFixed(1) + "%";
const shareOf = (part, whole) => (whole > 0 ? part / whole : 0);

const tip = html("div", { id: "tip", class: "card", role: "status", hidden: "" });

// Each line is a label, a value and perhaps a colour.
function showTip(x, y, title, lines) {
  tip.replaceChildren(html("h3", {}, title), ...lines.map(([label, value, colour]) =>
    row(html("span", {}, colour && swatch(colour), shorten(label, 48)), html("span", {}, value))));
  tip.hidden = false;
  tip.style.left = "0";
  const { width, height } = tip.getBoundingClientRect();
  const left = x + width + 32 < innerWidth ? x + 14 : x - width - 14;
  tip.style.left = Math.max(left, 4) + "px";
  tip.style.top = clamp(y + 14, 4, innerHeight - height - 4) + "px";
}

function hideTip() {
  tip.hidden = true;
}

function whenResized(node, draw) {
  let drawnWidth = 0;
  new ResizeObserver(([{ contentRect: { width } }]) => {
    if (width > 0 && width !== drawnWidth) draw((drawnWidth = width));
  }).observe(node);
}

