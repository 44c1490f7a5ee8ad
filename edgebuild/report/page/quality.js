// The charts of how good a model's answers are, and of what quantising did to them.
const MAX_CLASSES = 40;
const className = (number) => (number < 0 ? "none" : number);  // scores with a NaN choose no class
const decibels = (ratio) => `${ratio.toFixed(1)} dB`;

function confusionChart(entries) {
  const classes = [...new Set(entries.flatMap((entry) => entry.slice(0, 2)))].sort((a, b) => a - b);
  if (classes.length > MAX_CLASSES) {
    const wrong = entries.filter(([truth, guess]) => truth !== guess).sort((a, b) => b[2] - a[2]).slice(0, MAX_CLASSES);
    const items = wrong.map(([truth, guess, value]) => ({ name: `${truth} taken for ${className(guess)}`, value, text: count(value), thing: "error" }));
    return card("Commonest confusions", items.length ? bars(items) : "There are none.");
  }
  const counts = new Map(entries.map(([truth, guess, value]) => [`${truth} ${guess}`, value]));
  const most = largest([...counts.values()]);
  const cell = (truth, guess) => {
    const value = counts.get(`${truth} ${guess}`);
    const strength = value ? 20 + (45 * value) / most : 0;
    const background = `color-mix(in srgb, ${colour(truth === guess ? "quality" : "error")} ${strength}%, transparent)`;
    return el("td", { style: { background } }, value);
  };
  return card("Confusion matrix", el("div", { tabIndex: 0, style: { overflowX: "auto" } }, el("table", { className: "matrix" },
    el("tr", null, el("th"), classes.map((guess) => el("th", null, className(guess)))),
    classes.filter((truth) => truth >= 0).map((truth) => el("tr", null, el("th", null, truth), classes.map((guess) => cell(truth, guess)))))),
  note("A row is a true class, and a column the model's answer."));
}

function qualityCharts({ confusion, roc, predictions, worst }) {
  return [
    confusion && confusionChart(confusion),
    roc && card("ROC curve", plot(roc.map(([x, y]) => ({ x, y, thing: "quality" })),
      axis("false positives", [0, 1]), axis("true positives", [0, 1]), { hasDiagonal: true, isCurve: true })),
    predictions?.length > 0 && card("Predicted against true", pairsPlot(predictions, "true", "predicted", "quality")),
    worst?.length > 0 && card("The worst samples", el("ol", null, worst.map(({ sample, found }) => el("li", null, `${sample}: ${found}`)))),
  ];
}

function layerBars(layers, item) {
  const shorts = distinctParts(layers.map((layer) => layer.name));
  return bars(layers.map((layer, at) => ({ name: layer.name, short: shorts[at], ...item(layer) })));
}

function sizeChart(alternatives, floatBytes) {
  const points = alternatives.map((one) => ({ x: one.bytes, y: one.snr_db, text: one.name, thing: one.name === "chosen" ? "best" : "other" }));
  return card("Size against quality",
    plot(points.toReversed(), axis("constants", [0, ...points.map(({ x }) => x)], bytes), axis("outputs", points.map(({ y }) => y), decibels)),
    el("ul", null, alternatives.map((one) => el("li", null, `${one.name}: ${bytes(one.bytes)}, ${decibels(one.snr_db)}`))),
    note(`In float, the constants take ${bytes(floatBytes)}.`));
}

function quantizationCharts({ layers, error_shares: shares, output_error: error, alternatives, parameter_bytes: sizes }) {
  return [
    layers.length > 0 && card("Quantisation: signal to noise, worst first",
      layerBars(layers, (layer) => ({ value: layer.snr_db, text: decibels(layer.snr_db), thing: "quality" }))),
    shares.length > 0 && card("Each layer's own share of the error",
      layerBars(shares, ({ share }) => ({ value: share, text: `${(100 * share).toFixed(1)}%`, thing: "error" }))),
    error?.pairs?.length > 0 && card("Float against quantised outputs", pairsPlot(error.pairs, "float", "quantised", "quality")),
    alternatives.length > 0 && sizeChart(alternatives, sizes.before),
  ];
}
