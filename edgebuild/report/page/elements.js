// What all parts of the page are made of.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
const bytes = (number) => `${count(Math.round(number))} B`;
const time = (seconds) => `${(seconds * 1000).toLocaleString("en-US", { maximumSignificantDigits: 4 })} ms`;
const rounded = (number) => number.toLocaleString("en-US", { maximumSignificantDigits: 4 });
const percent = (share) => `${100 * share}%`;
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const collator = new Intl.Collator("en", { numeric: true });
// Each thing has one colour on the whole page; page.css has them under these names.
const colour = (thing) => `var(--${thing}, var(--other))`;
const LONGEST_NAME = 48;

// Strings become text nodes, so nothing in the data is ever read as markup.
function el(tag, properties, ...children) {
  const { style, ...rest } = properties || {};
  const node = Object.assign(document.createElement(tag), rest);
  Object.assign(node.style, style);
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const card = (title, ...children) => el("section", { className: "card" }, el("h3", null, title), ...children);
const note = (text) => el("small", null, text);
const piece = (share, thing) => el("div", { style: { width: percent(share), background: colour(thing) } });
const scrolling = (label, ...children) => el("div", { className: "scroll", tabIndex: 0, role: "region", ariaLabel: label }, children);
const linkTo = (name, text = name) => el("a", { href: `#case=${encodeURIComponent(JSON.stringify(name))}` }, text);

function legend(entries) {
  return el("div", { className: "legend" }, entries.map(([thing, text]) =>
    el("span", null, el("i", { style: { background: colour(thing) } }), text)));
}

// Draws a figure's bar with its budget as a mark on it. The bar's whole length stands for `most`.
function gauge(value, limit, thing, most = 1.1 * Math.max(value, limit)) {
  const mark = limit !== null && el("b", { style: { left: percent(limit / most) } });
  return el("div", { className: "track gauge" }, piece(value / most, thing), mark);
}

// Returns, for each name, its parts that most of the others lack. Converters repeat long paths in every name.
function distinctParts(names) {
  const parts = names.map((name) => [...new Set(name.split(/[/;]/).filter(Boolean))]);
  const uses = new Map();
  for (const part of parts.flat()) uses.set(part, (uses.get(part) || 0) + 1);
  return parts.map((own, at) => {
    if (names[at].length <= LONGEST_NAME / 2) return names[at];
    const rare = own.filter((part) => uses.get(part) <= Math.max(names.length / 2, 1));
    const rarest = rare.toSorted((a, b) => uses.get(a) - uses.get(b)).slice(0, 4);
    return rare.filter((part) => rarest.includes(part)).join("/") || names[at];
  });
}

// Shows a short name, and the whole one once it is pressed.
function nameCell(whole, short) {
  const shown = short.length > LONGEST_NAME ? `\u2026${short.slice(-LONGEST_NAME)}` : short;
  if (shown === whole) return el("span", null, whole);
  const button = el("button", { className: "name", ariaExpanded: "false" }, shown);
  button.onclick = () => {
    const opens = button.ariaExpanded === "false";
    Object.assign(button, { ariaExpanded: String(opens), textContent: opens ? whole : shown });
  };
  return button;
}

function barCells(item, most) {
  return [
    el("div", { className: "track" }, piece(Math.max(item.value, 0) / most, item.thing)),
    el("span", { className: "number" }, item.text),
  ];
}

function bars(items, most = largest(items.map((item) => item.value)) || 1) {
  const lines = items.map((item) => [nameCell(item.name, item.short ?? item.name), barCells(item, most)]);
  return el("div", { className: "bars", tabIndex: 0 }, lines);
}

// Makes a heading that sorts by `key`, and the other way at its second press.
function sortingHeading(tag, label, items, key, show) {
  const heading = el(tag, { role: "columnheader" });
  const sort = () => {
    const way = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = way > 0 ? "ascending" : "descending";
    items.sort((one, other) => {
      const [a, b] = [key(one), key(other)];
      if (a === null || b === null) return (a === null) - (b === null);
      return way * (typeof a === "number" ? a - b : collator.compare(a, b));
    });
    show();
  };
  heading.append(el("button", { onclick: sort }, label));
  return heading;
}

// Lets a finger, the pointer or the arrow keys pick one of a picture's marks, and returns the line that describes it.
function readout(picture, marks, describe) {
  const line = el("output", null, note("Tap a mark, or use the arrow keys, to see what it is."));
  let picked = -1;
  const pick = (number) => {
    marks[picked]?.classList.remove("picked");
    picked = Math.min(Math.max(number, 0), marks.length - 1);
    marks[picked].classList.add("picked");
    line.textContent = describe(picked);
  };
  const distance = (mark, event) => {
    const box = mark.getBoundingClientRect();
    const across = Math.max(box.left - event.clientX, event.clientX - box.right, 0);
    const up = Math.max(box.top - event.clientY, event.clientY - box.bottom, 0);
    return Math.hypot(across, up) + (box.width * box.height) / 1e6;  // of two that overlap, the smaller
  };
  picture.onclick = picture.onpointermove = (event) => {
    const distances = marks.map((mark) => distance(mark, event));
    pick(distances.indexOf(Math.min(...distances)));
  };
  picture.onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    pick(picked + step);
  };
  picture.tabIndex = 0;
  return line;
}

// Puts a picture between the values at the ends of its axes. An axis has a `label`, `low`, `high` and `show`.
function withAxes(picture, across, up) {
  return el("div", { className: "axes" },
    el("div", { className: "up" }, note(up.show(up.high)), note(up.label), note(up.show(up.low))),
    picture,
    el("div", { className: "ends" }, note(across.show(across.low)), note(across.label), note(across.show(across.high))));
}

function axis(label, values, show = rounded) {
  return { label, show, low: Math.min(...values), high: Math.max(...values) };
}

// Draws points that have `x`, `y` and `thing`, and may have a `label` beside them and a `text` for the readout.
function plot(points, across, up, { hasDiagonal = false, isCurve = false } = {}) {
  const share = (value, { low, high }) => (high > low ? (value - low) / (high - low) : 0.5);
  const places = points.map(({ x, y }) => [share(x, across), share(y, up)]);
  const dots = points.map((point, at) => el("i", {
    className: `${points.length > 60 ? "small" : ""} ${places[at][0] > 0.5 ? "right" : ""}`,
    style: { left: percent(places[at][0]), bottom: percent(places[at][1]), background: colour(point.thing) },
  }, point.label && el("span", null, point.label)));
  const picture = el("div", { className: "plot", role: "group", ariaLabel: `${up.label} against ${across.label}` },
    hasDiagonal && line([[0, 0], [1, 1]], "line"), isCurve && line(places, points[0].thing), dots);
  const describe = (at) => {
    const { x, y, text } = points[at];
    return `${text ? `${text}: ` : ""}${across.label} ${across.show(x)}, ${up.label} ${up.show(y)}`;
  };
  return [withAxes(picture, across, up), readout(picture, dots, describe)];
}

function line(places, thing) {
  const [drawing, path] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  drawing.setAttribute("viewBox", "0 0 1 1");
  drawing.setAttribute("preserveAspectRatio", "none");
  path.setAttribute("points", places.map(([x, y]) => `${x},${1 - y}`).join(" "));
  path.style.stroke = colour(thing);
  drawing.append(path);
  return drawing;
}

// Plots pairs of what a value should be and what it is, on one scale.
function pairsPlot(pairs, wanted, found, thing) {
  const both = axis(wanted, pairs.flat());
  return plot(pairs.map(([x, y]) => ({ x, y, thing })), both, { ...both, label: found }, { hasDiagonal: true });
}
