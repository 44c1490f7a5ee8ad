// Shows the overview or one case, as the address says.

function caseTable(rows) {
  const headings = columns.map(([label], at) => el("th", { className: headingClass(at) }, label));
  return scrolling("Results", el("table", null, el("thead", null, el("tr", null, headings)), el("tbody", null, rows.map(tableRow))));
}

function targetCharts(row) {
  return [
    el("h2", null, `On ${row.target} `, note(row.status === "not verified" ? row.status : `verified against ${row.reference}`)),
    el("div", { className: "cards" },
      layerChart(row),
      row.buffers.length > 0 && arenaChart(row),
      row.tradeoffs?.length > 1 && tradeoffChart(row),
      row.memory && memoryChart(row),
      qualityCharts(row)),
  ];
}

function showCase(name) {
  const rows = data.rows.filter((row) => row.name === name);
  const own = Object.hasOwn(data.cases, name) ? data.cases[name] : {};
  const failures = data.failures.filter((failed) => failed.case === name);
  const family = rows.length ? rows[0].family : name;
  byId("detail").replaceChildren(el("div", null,
    el("a", { href: "#" }, "\u2190 All cases"),
    el("h2", { tabIndex: -1 }, name),
    failures.length > 0 && el("div", { className: "card" }, failures.map((failed) => failure(failed, true))),
    rows.length > 0 && caseTable(rows),
    rows.some((row) => row.status === "stale") && note("What is stale has no charts until it is built again."),
    family && comparisons(family),
    el("div", { className: "cards" },
      own.quantize && quantizationCharts(own.quantize),
      own.schedule && scheduleChart(own.schedule),
      own.pipeline && pipelineCharts(own.pipeline),
      own.chips && chipsChart(own.chips)),
    rows.filter((row) => row.layers).map(targetCharts)));
}

// Where the reader left each view: how far it was scrolled, and in the overview the link that had the focus.
const places = new Map();
let current;

function route() {
  let name = null;
  try {
    name = JSON.parse(decodeURIComponent(location.hash.slice("#case=".length)));
  } catch {
    // The address names no case.
  }
  current = name && hasPage(name) ? name : null;
  byId("overview").hidden = current !== null;
  byId("detail").hidden = current === null;
  if (current !== null) showCase(current);
  const { top = 0, focus } = places.get(current) || {};
  (current === null ? focus : byId("detail").querySelector("h2"))?.focus({ preventScroll: true });
  scrollTo(0, top);
}

function keepPlace() {
  places.set(current, { top: scrollY, focus: document.activeElement });
}

Object.assign(byId("headline"), { textContent: data.headline, className: data.succeeded ? "passed" : "failed" });
showOverview();
history.scrollRestoration = "manual";
addEventListener("click", keepPlace, { capture: true });  // before a link to `#` scrolls to the top
addEventListener("hashchange", route);
route();
