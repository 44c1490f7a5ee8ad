// The charts of what a model costs on a target: by layer, in the arena, and in the whole firmware.
const LAYER_FIGURES = {
  operations: { label: "Operations", show: count, thing: "time" },
  flash: { label: "Flash: constants", show: bytes, thing: "weights" },
  ram: { label: "RAM: in use in the arena", show: bytes, thing: "arena" },
};
const MOST_LABELLED_LAYERS = 30;

function layerChart({ layers, layer_count: total, state }) {
  const shorts = distinctParts(layers.map((layer) => layer.name));
  const items = layers.map((layer, at) => ({ ...layer, short: shorts[at] }));
  const choice = el("select", { ariaLabel: "Figure" }, Object.entries(LAYER_FIGURES).map(([value, { label }]) => el("option", { value }, label)));
  const list = el("div", { className: "bars layers", tabIndex: 0 });
  const show = () => {
    const { show: text, thing } = LAYER_FIGURES[choice.value];
    const most = largest(items.map((item) => item[choice.value])) || 1;
    list.replaceChildren(...items.flatMap((item) => [
      el("span", { className: "faint" }, item.number),
      el("span", null, item.op),
      nameCell(item.name, item.short),
      ...barCells({ value: item[choice.value], text: text(item[choice.value]), thing }, most),
    ]));
  };
  const keys = { Number: (item) => item.number, Operator: (item) => item.op, Name: (item) => item.short, Value: (item) => item[choice.value] };
  const headings = Object.entries(keys).map(([label, key]) => sortingHeading("span", label, items, key, show));
  choice.onchange = show;
  show();
  return card("By layer", el("div", { className: "controls" }, choice, "Sort by", headings), list,
    total > layers.length && note(`These are the ${count(layers.length)} of ${count(total)} layers with the most operations. `),
    state > 0 && note(`The model's state takes ${bytes(state)} more of the arena throughout.`));
}

function arenaChart({ arena, state, layers, buffers }) {
  const steps = layers.length + 2;
  const blocks = buffers.map(([offset, size, first, last]) => {
    const source = first < 0 ? "an input" : `layer ${layers[first].number} (${layers[first].op}, ${layers[first].name})`;
    return { offset, size, first, last, source, thing: first < 0 ? "input" : last >= layers.length ? "output" : "arena" };
  });
  if (state > 0) blocks.push({ offset: 0, size: state, first: -1, last: layers.length, source: "the state", thing: "state" });
  blocks.sort((a, b) => a.first - b.first);
  const boxes = blocks.map(({ offset, size, first, last, thing }) => el("div", {
    style: {
      left: percent((first + 1) / steps),
      width: percent((last - first + 1) / steps),
      bottom: percent(offset / arena),
      height: percent(size / arena),
      background: colour(thing),
      borderWidth: layers.length > 4 * MOST_LABELLED_LAYERS ? "0" : "",
    },
  }, first >= 0 && size > arena / 12 && (last - first + 1) * MOST_LABELLED_LAYERS >= steps && layers[first].number));
  const picture = el("div", { className: "arena", role: "group", ariaLabel: "The arena" }, boxes);
  const things = { input: "input", arena: "a layer's result or scratch, with its number", output: "output", state: "state" };
  return card(`The arena over time: ${bytes(arena)}`,
    withAxes(picture, axis("layers, in order", [1, layers.length], count), axis("address", [0, arena], bytes)),
    legend(Object.entries(things).filter(([thing]) => blocks.some((block) => block.thing === thing))),
    readout(picture, boxes, (at) => `${bytes(blocks[at].size)} at ${count(blocks[at].offset)}, from ${blocks[at].source}`),
    note("Boxes overlap where an output replaces its input."));
}

function tradeoffChart({ tradeoffs }) {
  const chosen = tradeoffs.find((one) => one.chosen);
  const points = tradeoffs.map((one) => ({ x: one.arena, y: one.time, thing: one.chosen ? "best" : "other" }));
  return card("RAM against time",
    plot(points, axis("arena", [0, ...points.map(({ x }) => x)], bytes), axis("times the quickest", points.map(({ y }) => y))),
    el("div", null, `Chosen: ${bytes(chosen.arena)} of arena, ${chosen.time.toFixed(2)} times the quickest.`),
    note("Each dot is a program that `optimize: fit` could choose. Its time is roughly estimated from the layers' sizes."));
}

function regionChart(label, region, limit) {
  const parts = Object.entries(region.parts).filter(([, amount]) => amount > 0);
  const room = region.size ? ` of the board's ${bytes(region.size)} (${((100 * region.used) / region.size).toFixed(1)}%)` : "";
  const most = limit === null ? region.used : 1.05 * Math.max(region.used, limit);
  return el("div", null,
    el("div", null, `${label}: ${bytes(region.used)}${room}${limit === null ? "" : `, budget ${bytes(limit)}`}`),
    el("div", { className: "track" }, parts.map(([name, amount]) => piece(amount / most, name.split(" ")[0])),
      limit !== null && el("b", { style: { left: percent(limit / most) } })),
    legend(parts.map(([name, amount]) => [name.split(" ")[0], `${name === "os" ? "OS and padding" : name} ${bytes(amount)}`])));
}

function memoryChart({ memory, cells }) {
  const limit = (key) => cells[data.keys.indexOf(key)].limit;
  return card("Memory", regionChart("Flash", memory.flash, limit("flash")), regionChart("RAM", memory.ram, limit("ram")),
    memory.lacks_stack && note("The stack is not measured on this board, and is left out. "),
    memory.reserved_stack > 0 && note(`The stack is the deepest that an inference used; the firmware sets ${bytes(memory.reserved_stack)} aside for it.`));
}

function chipsChart(chips) {
  const fitting = chips.filter((chip) => chip.fits);
  const times = fitting.map((chip) => ({ name: chip.chip, value: chip.latency, text: el("span", null, chip.time, " ", note(chip.validation)), thing: "time" }));
  const shares = (region) => fitting.map((chip) => ({
    name: chip.chip,
    value: chip[region] / chip[`${region}_size`],
    text: `${bytes(chip[region])} of ${bytes(chip[`${region}_size`])}`,
    thing: region,
  }));
  return [
    card("Chips: estimated time", bars(times),
      chips.filter((chip) => !chip.fits).map((chip) => el("div", { className: "failed" }, `${chip.chip} does not fit: it lacks ${chip.lacks}`))),
    fitting.length > 0 && card("Chips: memory in use", note("Flash"), bars(shares("flash"), 1), note("RAM"), bars(shares("ram"), 1)),
  ];
}
