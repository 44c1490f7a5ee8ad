// The first screen: what went wrong, and the table of all results.
const OPEN_FAILURES = 5;
const THING_OF_FIGURE = { instructions: "time", latency: "time", cycles: "time", flash: "flash", ram: "ram" };
const thingOf = (key) => THING_OF_FIGURE[key] || "quality";
const hasPage = (name) => data.rows.some((row) => row.name === name || row.family === name);

function figureCell(cell, at) {
  if (!cell) return el("td");
  const notes = [cell.timing, cell.change, cell.budget && `budget ${cell.budget}`];
  const hasBar = cell.limit > 0 && cell.value !== null && cell.value >= 0;
  return el("td", { className: `number${cell.failed ? " failed" : ""}` },
    cell.text || "-", note(notes.filter(Boolean).join(", ")), hasBar && gauge(cell.value, cell.limit, thingOf(data.keys[at])));
}

function tableRow(row) {
  return el("tr", null,
    el("td", null, linkTo(row.name)),
    el("td", null, row.target, row.kind === "platform" && note("binary")),
    el("td", { className: row.status }, row.status),
    data.figures.map((_, at) => figureCell(row.cells[at], at)));
}

const columns = [
  ["Case", (row) => row.name],
  ["Target", (row) => row.target],
  ["Status", (row) => row.status],
  ...data.figures.map((label, at) => [label, (row) => row.cells[at]?.value ?? null]),
];
const headingClass = (at) => (at > 2 ? "number" : "");

function wordsIn(node) {
  return node.nodeType === Node.TEXT_NODE ? node.data : [...node.childNodes].map(wordsIn).join(" ");
}

const lines = data.rows.map((row) => {
  const node = tableRow(row);
  return { row, node, text: wordsIn(node).toLowerCase() };
});

function showRows() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const shown = lines.filter((line) => words.every((word) => line.text.includes(word)));
  byId("results").tBodies[0].replaceWith(el("tbody", null, shown.map((line) => line.node)));
  byId("count").textContent = `${count(shown.length)} of ${count(lines.length)}`;
}

// Shows a failure as one line, which opens to its whole message and its log.
function failure(failed, open) {
  return el("div", { className: "failure" },
    el("details", { open },
      el("summary", null, el("span", { className: "failed" }, failed.task), " ", el("span", { className: "brief" }, failed.message.split("\n")[0])),
      el("pre", null, failed.message),
      failed.log && el("details", null, el("summary", null, "Log"), el("pre", { className: "faint" }, failed.log))),
    !open && hasPage(failed.case) && linkTo(failed.case, "Case"));
}

function folded(summary, className, items) {
  return items.length > 0 && el("details", null,
    el("summary", { className }, `${summary}: ${count(items.length)}`),
    el("ul", null, items.map((item) => el("li", null, item))));
}

function showOverview() {
  const [first, others] = [data.failures.slice(0, OPEN_FAILURES), data.failures.slice(OPEN_FAILURES)];
  const families = [...new Set(data.rows.map((row) => row.family).filter(Boolean))];
  const notes = [
    data.error && el("pre", { className: "failed" }, data.error),
    ...first.map((failed) => failure(failed, false)),
    others.length > 0 && el("details", null,
      el("summary", { className: "failed" }, `${count(others.length)} more failures`),
      others.map((failed) => failure(failed, false))),
    folded("Skipped", "stale", data.skipped.map((task) => [hasPage(task.case) ? linkTo(task.case, task.task) : task.task, `: ${task.reason}`])),
    folded("Warnings", "stale", data.warnings),
    families.length > 0 && el("div", { className: "families" }, "Compare variants:", families.map((name) => linkTo(name, `${name}+\u2026`))),
  ].filter(Boolean);
  if (notes.length) byId("notes").append(el("div", { className: "card" }, notes));
  columns.forEach(([label, key], at) => {
    const heading = sortingHeading("th", label, lines, (line) => key(line.row), showRows);
    heading.className = headingClass(at);
    byId("results").tHead.rows[0].append(heading);
  });
  byId("filter").oninput = showRows;
  showRows();
}
