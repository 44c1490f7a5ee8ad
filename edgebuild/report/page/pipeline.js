// The charts of a model that is split over hosts: its schedule, and the pipeline as it ran.
function scheduleChart({ stages, bottleneck_s: bottleneck, optimal, emulated_types: emulated, estimated_types: estimated }) {
  const items = stages.flatMap((stage) => [
    { name: `${stage.host}: layers ${stage.layers.join(" to ")}`, value: stage.compute_s, text: time(stage.compute_s), thing: "time" },
    ...(stage.transfer_bytes ? [{ name: `sends ${bytes(stage.transfer_bytes)}`, value: stage.transfer_s, text: time(stage.transfer_s), thing: "transfer" }] : []),
  ]);
  const remarks = [
    optimal ? "optimal" : "not proven optimal",
    emulated.length > 0 && `emulated times for ${emulated.join(", ")}`,
    estimated.length > 0 && `estimated times for ${estimated.join(", ")}`,
  ];
  return card("Pipeline schedule", bars(items), note(`Bottleneck ${time(bottleneck)}: ${remarks.filter(Boolean).join(", ")}`));
}

function pipelineCharts(pipeline) {
  return [throughputChart(pipeline), stageTimesChart(pipeline), timelineChart(pipeline)];
}

function throughputChart({ measured_throughput: measured, predicted_throughput: predicted, required_throughput: required, remarks }) {
  const most = 1.1 * largest([measured, predicted ?? 0, required ?? 0]);
  const row = (label, value, thing, limit) => [el("span", null, label), gauge(value, limit, thing, most), el("span", { className: "number" }, `${rounded(value)} samples/s`)];
  return card("Pipeline throughput",
    el("div", { className: "bars" }, row("measured", measured, "time", required), predicted !== null && row("predicted", predicted, "other", null)),
    note([...(required === null ? [] : [`The budget is ${rounded(required)} samples/s.`]), ...remarks].join(" ")));
}

function stageTimesChart({ stages }) {
  const things = { compute: "time", transfer: "transfer", waiting: "waiting" };
  const items = stages.flatMap((stage) => Object.entries(things).flatMap(([activity, thing]) => {
    const [measured, predicted] = [stage.measured, stage.predicted].map((times) => times[`${activity}_s`]);
    return activity === "transfer" && !stage.transfer_bytes ? [] : [
      { name: `${stage.host}: ${activity}`, value: measured, text: time(measured), thing },
      { name: "predicted", value: predicted, text: time(predicted), thing: "other" },
    ];
  }));
  return card("Each stage, for one microbatch", bars(items), note("A stage sends one microbatch while it computes the next."));
}

function timelineChart({ stages, timeline }) {
  const lanes = stages.flatMap(({ host }) => ["compute", "transfer"].map((activity) => ({
    name: `${host}: ${activity}`,
    thing: activity === "compute" ? "time" : "transfer",
    spans: timeline.filter((span) => span.host === host && span.activity === activity),
  }))).filter((lane) => lane.spans.length > 0);
  const end = largest(timeline.map((span) => span.end_s));
  const marks = lanes.flatMap((lane) => lane.spans.map((span) => ({
    span,
    lane,
    box: el("div", { style: { left: percent(span.start_s / end), width: percent((span.end_s - span.start_s) / end), background: colour(lane.thing) } }),
  })));
  const picture = el("div", { className: "timeline", role: "group", ariaLabel: "The pipeline's timeline" },
    lanes.map((lane) => [note(lane.name), el("div", { className: "lane" }, marks.filter((mark) => mark.lane === lane).map((mark) => mark.box))]));
  const describe = (at) => {
    const { lane, span } = marks[at];
    return `${lane.name}, microbatch ${span.microbatch + 1}: ${time(span.end_s - span.start_s)}, from ${time(span.start_s)}`;
  };
  return card(`Timeline: ${time(end)}`, picture, readout(picture, marks.map((mark) => mark.box), describe),
    note("The same microbatches, on their way through all stages. A gap between two is waiting."));
}
