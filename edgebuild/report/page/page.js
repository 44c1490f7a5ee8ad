"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
const size = (bytes) => (bytes < 1024 ? `${bytes} B` : bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`);
const exactSize = (bytes) => `${count(bytes)} B`; // as in the table
const time = (seconds) => `${(seconds * 1000).toPrecision(4)} ms`;
const colour = (number) => `var(--c${number % 7})`;
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const MAX_CLASSES = 40;

// Strings become text nodes, so nothing in the data is ever read as markup.
function el(tag, properties, ...children) {
  const { style, ...rest } = properties || {};
  const node = Object.assign(document.createElement(tag), rest);
  Object.assign(node.style, style);
  for (const child of children.flat()) if (child || child === 0) node.append(child);
  return node;
}

const card = (title, ...children) => el("section", { className: "card" }, el("h3", null, title), ...children);
const note = (text) => el("small", null, text);
const piece = (share, background, title = "") => el("div", { title, style: { width: `${100 * share}%`, background } });
const linkTo = (name) => el("a", { href: `#case=${encodeURIComponent(JSON.stringify(name))}` }, name);

// The overview

function figureCell(cell) {
  if (!cell) return el("td");
  const notes = [cell.timing, cell.change, cell.budget && `budget ${cell.budget}`];
  const className = `number${cell.failed ? " failed" : ""}`;
  return el("td", { className }, cell.text || "-", note(notes.filter(Boolean).join(", ")));
}

function tableRow(row) {
  return el("tr", null,
    el("td", null, linkTo(row.name)),
    el("td", null, row.target, row.kind === "platform" && note("binary")),
    el("td", { className: row.status }, row.status),
    data.figures.map((_, at) => figureCell(row.cells[at])));
}

const columns = [
  ["Case", (row) => row.name],
  ["Target", (row) => row.target],
  ["Status", (row) => row.status],
  ...data.figures.map((label, at) => [label, (row) => row.cells[at]?.value ?? null]),
];
const headingClass = (at) => (at > 2 ? "number" : "");
const lines = data.rows.map((row) => ({
  row,
  node: tableRow(row),
  text: `${row.name} ${row.target} ${row.status}`.toLowerCase(),
}));

function showRows() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const shown = lines.filter((line) => words.every((word) => line.text.includes(word)));
  const body = byId("results").tBodies[0];
  body.replaceWith(el("tbody", null, shown.map((line) => line.node)));
  byId("count").textContent = `${count(shown.length)} of ${count(lines.length)}`;
}

const collator = new Intl.Collator("en", { numeric: true });

function sortBy(heading, key) {
  const way = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", way > 0 ? "ascending" : "descending");
  lines.sort((one, other) => {
    const [a, b] = [key(one.row), key(other.row)];
    if (a === null || b === null) return (a === null) - (b === null);
    return way * (typeof a === "number" ? a - b : collator.compare(a, b));
  });
  showRows();
}

function failure(failed, open) {
  return el("details", { className: "card", open },
    el("summary", { className: "failed" }, failed.task),
    el("pre", null, failed.message),
    failed.log && el("details", null, el("summary", null, "Log"), el("pre", { className: "faint" }, failed.log)));
}

// One case

function bars(items, most = largest(items.map((item) => item.value)) || 1) {
  return el("div", { className: "bars" }, items.flatMap((item) => [
    el("span", { title: item.title || item.name }, item.name),
    el("div", { className: "track" }, piece(Math.max(item.value, 0) / most, item.colour || colour(0))),
    el("span", { className: "number" }, item.text),
  ]));
}

function layerChart({ layers, layer_count: total, state }) {
  const kinds = { operations: ["Operations", count], flash: ["Flash: constants", exactSize], ram: ["RAM: in use in the arena", exactSize] };
  const chart = el("div");
  const choice = el("select", { ariaLabel: "Figure" }, Object.entries(kinds).map(([value, [label]]) => el("option", { value }, label)));
  choice.onchange = () => chart.replaceChildren(bars(layers.map((layer) => ({
    name: layer.name,
    title: `${layer.name} (${layer.op})`,
    value: layer[choice.value],
    text: kinds[choice.value][1](layer[choice.value]),
  }))));
  choice.onchange();
  return card("By layer", choice, chart,
    total > layers.length && note(`These are the ${count(layers.length)} of ${count(total)} layers with the most operations. `),
    state > 0 && note(`The model's state takes ${exactSize(state)} more of the arena throughout.`));
}

function arenaChart({ arena, state, layers, buffers }) {
  const steps = layers.length + 2;
  const named = buffers.map(([offset, bytes, first, last]) => [offset, bytes, first, last, first < 0 ? "the input" : layers[first].name]);
  if (state > 0) named.push([0, state, -1, layers.length, "the state"]);
  const boxes = named.map(([offset, bytes, first, last, source], at) => el("div", {
    title: `${exactSize(bytes)} at ${count(offset)}, from ${source}`,
    style: {
      left: `${(100 * (first + 1)) / steps}%`,
      width: `${(100 * (last - first + 1)) / steps}%`,
      bottom: `${(100 * offset) / arena}%`,
      height: `${(100 * bytes) / arena}%`,
      background: colour(at),
    },
  }));
  return card(`The arena over time: ${exactSize(arena)}`, el("div", { className: "arena" }, boxes),
    note("Layers run from left to right, and addresses rise upwards. Boxes overlap where an output replaces its input."));
}

function tradeoffChart({ tradeoffs }) {
  const [mostRam, mostTime] = [largest(tradeoffs.map((one) => one.arena)), largest(tradeoffs.map((one) => one.time))];
  const described = (one) => `${exactSize(one.arena)} of arena, ${one.time.toFixed(2)} times the quickest`;
  const dots = tradeoffs.map((one) => el("i", {
    title: described(one),
    style: { left: `${(100 * one.arena) / mostRam}%`, bottom: `${(100 * (one.time - 1)) / (mostTime - 1)}%`, background: colour(one.chosen ? 1 : 0) },
  }));
  return card("RAM against time",
    note(`${mostTime.toFixed(2)} times the quickest`),
    el("div", { className: "plot" }, dots),
    el("div", { className: "ends" }, note("0 B, the quickest"), note(`${exactSize(mostRam)} of arena`)),
    el("div", null, `Chosen: ${described(tradeoffs.find((one) => one.chosen))}.`),
    note("Each dot is a program that `optimize: fit` could choose. Its time is roughly estimated from the layers' sizes."));
}

function regionChart(label, region) {
  const parts = Object.entries(region.parts).filter(([, amount]) => amount > 0);
  const share = region.used / region.size;
  const room = region.size ? ` of the board's ${size(region.size)} (${(100 * share).toFixed(1)}%)` : "";
  return el("div", null,
    el("div", null, `${label}: ${exactSize(region.used)}${room}`),
    region.size > 0 && el("div", { className: "track room" }, piece(share, "var(--faint)")),
    el("div", { className: "track" }, parts.map(([name, amount], at) => piece(amount / region.used, colour(at), name))),
    el("div", { className: "legend" }, parts.map(([name, amount], at) =>
      el("span", null, el("i", { style: { background: colour(at) } }), `${name === "os" ? "OS and padding" : name} ${exactSize(amount)}`))));
}

function memoryChart(memory) {
  return card("Memory", regionChart("Flash", memory.flash), regionChart("RAM", memory.ram),
    memory.lacks_stack && note("The stack is not measured on this board, and is left out. "),
    memory.reserved_stack > 0 && note(`The stack is the deepest that an inference used; the firmware sets ${size(memory.reserved_stack)} aside for it.`));
}

const className = (number) => (number < 0 ? "none" : number);  // scores with a NaN choose no class

function confusionChart(entries) {
  const classes = [...new Set(entries.flatMap((entry) => entry.slice(0, 2)))].sort((a, b) => a - b);
  if (classes.length > MAX_CLASSES) {
    const wrong = entries.filter(([truth, guess]) => truth !== guess).sort((a, b) => b[2] - a[2]).slice(0, MAX_CLASSES);
    return card("Commonest confusions", bars(wrong.map(([truth, guess, value]) => ({ name: `${truth} taken for ${className(guess)}`, value, text: count(value) }))));
  }
  const counts = new Map(entries.map(([truth, guess, value]) => [`${truth} ${guess}`, value]));
  const most = largest([...counts.values()]);
  const cell = (truth, guess) => {
    const value = counts.get(`${truth} ${guess}`);
    const strength = value ? 20 + (45 * value) / most : 0;
    const background = `color-mix(in srgb, ${colour(truth === guess ? 1 : 4)} ${strength}%, transparent)`;
    return el("td", { style: { background } }, value);
  };
  return card("Confusion matrix", el("div", { style: { overflowX: "auto" } }, el("table", { className: "matrix" },
    el("tr", null, el("th"), classes.map((guess) => el("th", null, className(guess)))),
    classes.filter((truth) => truth >= 0).map((truth) => el("tr", null, el("th", null, truth), classes.map((guess) => cell(truth, guess)))))),
  note("A row is a true class, and a column the model's answer."));
}

function quantizationChart({ layers, error_shares: shares, output_error: error, alternatives, parameter_bytes: bytes }) {
  const decibels = (ratio) => `${ratio.toFixed(1)} dB`;
  const items = layers.map((layer) => ({ name: layer.name, value: layer.snr_db, text: decibels(layer.snr_db), colour: colour(3) }));
  const own = shares.map(({ name, share }) => ({ name, value: share, text: `${(100 * share).toFixed(1)}%`, colour: colour(3) }));
  return [
    layers.length > 0 && card("Quantisation: signal to noise, worst first", bars(items)),
    own.length > 0 && card("Each layer's own share of the error", bars(own)),
    error?.pairs && card("Float against quantised outputs",
      plot(error.pairs.map(([x, y]) => ({ x, y })), "float", "quantised")),
    alternatives.length > 0 && card("Size against quality",
      plot(alternatives.map((one) => ({ x: one.bytes, y: one.snr_db })), "bytes of constants", "dB"),
      alternatives.map((one) => el("div", null, `${one.name}: ${exactSize(one.bytes)}, ${decibels(one.snr_db)}`)),
      note(`In float, the constants take ${exactSize(bytes.before)}.`)),
  ];
}

function plot(points, across, up) {
  const span = (key) => [Math.min(...points.map((point) => point[key])), Math.max(...points.map((point) => point[key]))];
  const [[left, right], [bottom, top]] = [span("x"), span("y")];
  const share = (value, low, high) => `${high > low ? (100 * (value - low)) / (high - low) : 50}%`;
  const dots = points.map(({ x, y }) => el("i", { style: { left: share(x, left, right), bottom: share(y, bottom, top), background: colour(3) } }));
  return el("div", null, note(`${up}: ${count(bottom)} to ${count(top)}`), el("div", { className: "plot" }, dots),
    el("div", { className: "ends" }, note(count(left)), note(across), note(count(right))));
}

function scheduleChart({ stages, bottleneck_s: bottleneck, optimal, emulated_types: emulated, estimated_types: estimated }) {
  const items = stages.flatMap((stage) => [
    { name: `${stage.host}: layers ${stage.layers.join(" to ")}`, value: stage.compute_s, text: time(stage.compute_s) },
    ...(stage.transfer_bytes ? [{ name: `sends ${size(stage.transfer_bytes)}`, value: stage.transfer_s, text: time(stage.transfer_s), colour: colour(2) }] : []),
  ]);
  const remarks = [
    optimal ? "optimal" : "not proven optimal",
    emulated.length > 0 && `emulated times for ${emulated.join(", ")}`,
    estimated.length > 0 && `estimated times for ${estimated.join(", ")}`,
  ];
  return card("Pipeline schedule", bars(items), note(`Bottleneck ${time(bottleneck)}: ${remarks.filter(Boolean).join(", ")}`));
}

function chipsChart(chips) {
  const fitting = chips.filter((chip) => chip.fits);
  const times = fitting.map((chip) => ({ name: chip.chip, value: chip.latency, text: el("span", null, chip.time, " ", note(chip.validation)) }));
  const shares = (region) => fitting.map((chip) => ({
    name: chip.chip,
    value: chip[region] / chip[`${region}_size`],
    text: `${exactSize(chip[region])} of ${size(chip[`${region}_size`])}`,
    colour: colour(1),
  }));
  return [
    card("Chips: estimated time", bars(times),
      chips.filter((chip) => !chip.fits).map((chip) => el("div", { className: "failed" }, `${chip.chip} does not fit: it lacks ${chip.lacks}`))),
    fitting.length > 0 && card("Chips: memory in use", note("Flash"), bars(shares("flash"), 1), note("RAM"), bars(shares("ram"), 1)),
  ];
}

function showCase(name) {
  const rows = data.rows.filter((row) => row.name === name);
  const own = Object.hasOwn(data.cases, name) ? data.cases[name] : {};
  const headings = columns.map(([label], at) => el("th", { className: headingClass(at) }, label));
  byId("detail").replaceChildren(el("div", null,
    el("a", { href: "#" }, "\u2190 All cases"),
    el("h2", null, name),
    data.failures.filter((failed) => failed.case === name).map((failed) => failure(failed, true)),
    el("div", { className: "scroll" }, el("table", null, el("thead", null, el("tr", null, headings)), el("tbody", null, rows.map(tableRow)))),
    rows.some((row) => row.status === "stale") && note("What is stale has no charts until it is built again."),
    el("div", { className: "cards" }, own.quantize && quantizationChart(own.quantize), own.schedule && scheduleChart(own.schedule),
      own.chips && chipsChart(own.chips)),
    rows.filter((row) => row.layers).flatMap((row) => [
      el("h2", null, `On ${row.target} `, note(row.status === "not verified" ? row.status : `verified against ${row.reference}`)),
      el("div", { className: "cards" },
        layerChart(row),
        row.buffers.length > 0 && arenaChart(row),
        row.tradeoffs?.length > 1 && tradeoffChart(row),
        row.memory && memoryChart(row.memory),
        row.confusion && confusionChart(row.confusion)),
    ])));
}

function route() {
  let name = null;
  try {
    name = JSON.parse(decodeURIComponent(location.hash.slice("#case=".length)));
  } catch {
    // The address names no case.
  }
  const isCase = data.rows.some((row) => row.name === name);
  byId("overview").hidden = isCase;
  byId("detail").hidden = !isCase;
  if (isCase) {
    showCase(name);
    scrollTo(0, 0);
  }
}

Object.assign(byId("headline"), { textContent: data.headline, className: data.succeeded ? "passed" : "failed" });
byId("notes").append(el("div", null,
  data.error && el("pre", { className: "card failed" }, data.error),
  data.failures.slice(0, 3).map((failed) => failure(failed, true)),
  data.failures.length > 3 && el("details", { className: "card" },
    el("summary", { className: "failed" }, `${data.failures.length - 3} more failures`),
    data.failures.slice(3).map((failed) => failure(failed, false))),
  data.warnings.length > 0 && el("details", { className: "card" },
    el("summary", { className: "stale" }, `Warnings: ${data.warnings.length}`),
    el("ul", null, data.warnings.map((text) => el("li", null, text))))));
columns.forEach(([label, key], at) => {
  const heading = el("th", { className: headingClass(at) }, el("button", { onclick: () => sortBy(heading, key) }, label));
  byId("results").tHead.rows[0].append(heading);
});
byId("filter").oninput = showRows;
addEventListener("hashchange", route);
showRows();
route();
