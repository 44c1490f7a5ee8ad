// The variants of a case, side by side on each target.
const COSTS = ["latency", "ram", "flash"];
const MOST_LABELLED_VARIANTS = 12;

const cellOf = (row, key) => row.cells[data.keys.indexOf(key)];
const valueOf = (row, key) => cellOf(row, key)?.value ?? null;
const labelOf = (key) => data.figures[data.keys.indexOf(key)];
const variantName = (row) => row.name.slice(row.family.length + 1) || row.name;

// Finds a row that is no worse than `row` in any of these figures, and better in one.
function betterThan(row, rows, keys) {
  const gain = (other, key) => (valueOf(other, key) - valueOf(row, key)) * (data.higher_is_better.includes(key) ? 1 : -1);
  return rows.find((other) => keys.every((key) => gain(other, key) >= 0) && keys.some((key) => gain(other, key) > 0));
}

function variantTable(rows, compared, keys) {
  const standing = (row) => {
    if (!compared.includes(row) || !keys.length) return el("td", null, "-");
    const better = betterThan(row, compared, keys);
    return el("td", { className: better ? "faint" : "passed" }, better ? variantName(better) : "nothing");
  };
  const line = (label, cell) => el("tr", null, el("td", null, label), rows.map(cell));
  const shown = data.keys.filter((key) => rows.some((row) => valueOf(row, key) !== null));
  return scrolling("Variants", el("table", { className: "variants" },
    el("thead", null, el("tr", null, el("th"), rows.map((row) => el("th", null, linkTo(row.name, variantName(row)))))),
    el("tbody", null,
      line("Status", (row) => el("td", { className: row.status }, row.status)),
      shown.map((key) => line(labelOf(key), (row) => figureCell(cellOf(row, key), data.keys.indexOf(key)))),
      line("Beaten by", standing))));
}

function variantPlot(rows, cost, quality) {
  const points = rows.map((row) => {
    const isBest = !betterThan(row, rows, [cost, quality]);
    const text = variantName(row);
    const label = (isBest || rows.length <= MOST_LABELLED_VARIANTS) && text;
    return { x: valueOf(row, cost), y: valueOf(row, quality), text, label, thing: isBest ? "best" : "other" };
  });
  for (const point of points) {  // those in one place share a label
    const first = points.find(({ x, y }) => x === point.x && y === point.y);
    if (first !== point && point.label) [first.label, point.label] = [`${first.label}, ${point.label}`, ""];
  }
  const axisOf = (key) => {
    const texts = new Map(rows.map((row) => [valueOf(row, key), cellOf(row, key).text]));
    return axis(labelOf(key), [...texts.keys()], (value) => texts.get(value));
  };
  return card(`${labelOf(quality)} against ${labelOf(cost)}`, plot(points, axisOf(cost), axisOf(quality)),
    legend([["best", "nothing beats it in both"], ["other", "beaten"]]));
}

function comparison(rows) {
  const compared = rows.filter((row) => row.cells.length && row.status !== "stale");
  const known = data.keys.filter((key) => compared.length && compared.every((row) => valueOf(row, key) !== null));
  const [qualities, costs] = [known.filter((key) => thingOf(key) === "quality"), COSTS.filter((key) => known.includes(key))];
  const named = qualities.toSorted((a, b) => (a === "accuracy") - (b === "accuracy"));  // the case's own first
  const upward = named.length ? named : costs.slice(0, 1);
  const choice = el("select", { ariaLabel: "Quality" }, upward.map((value) => el("option", { value }, labelOf(value))));
  const plots = el("div", { className: "cards" });
  choice.onchange = () => plots.replaceChildren(
    ...costs.filter((cost) => cost !== choice.value).map((cost) => variantPlot(compared, cost, choice.value)));
  if (compared.length > 1) choice.onchange();
  return [
    el("h2", null, `Variants on ${rows[0].target}`, rows[0].kind === "platform" && " (binary)"),
    variantTable(rows, compared, [...qualities, ...costs]),
    upward.length > 1 && el("div", { className: "controls" }, choice),
    plots,
  ];
}

function comparisons(family) {
  const rows = data.rows.filter((row) => row.family === family && row.kind !== "schedule");
  const byTarget = Map.groupBy(rows.toSorted((a, b) => collator.compare(a.name, b.name)), (row) => `${row.kind} ${row.target}`);
  return [...byTarget.values()].filter((own) => own.length > 1 && own.some((row) => row.cells.length)).map(comparison);
}
