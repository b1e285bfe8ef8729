// Step time, its parts, and the ranks. A column is one step on all ranks, or a run of steps.

const { steps } = report;
const stepParts = [
  ...steps.partNames.map((name, index) => ({ name, colour: colourOf(index) })),
  { name: "other spans", colour: "var(--other)" },
  { name: "in no span", colour: "var(--none)" },
];

function stepsLabel(columns) {
  const first = Math.min(...columns.map((column) => column.first));
  const last = Math.max(...columns.map((column) => column.last));
  return first === last ? `step ${first}` : `steps ${first} to ${last}`;
}

const stepAxis = {
  cells: steps.columns.length,
  range(first, last) {
    const columns = steps.columns.slice(first, last + 1);
    const to = largest(columns.map((column) => column.to));
    return { from: columns[0].from, to, label: stepsLabel(columns) };
  },
  extent({ from, to }) {
    const inside = steps.columns.map((column) => (column.from + column.to) / 2)
      .map((middle) => middle >= from && middle <= to);
    return inside.includes(true) ? [inside.indexOf(true), inside.lastIndexOf(true) + 1] : [0, 0];
  },
  ticks(wanted) {
    const every = [1, 2, 5, 10, 20, 50, 100, 200].find((gap) => gap * wanted >= stepAxis.cells);
    return steps.columns.flatMap((column, index) =>
      (index % every ? [] : [[index + 0.5, (index ? "" : "step ") + column.first]]));
  },
};

const columnTitle = (column) => stepsLabel([column]) + (column.warmup ? " (warm-up)" : "");

// One shape of a bar for each column, between the two that `heights` gives. Where there are
// more bars than pixels they overlap, or a slow step could fall between two.
function bars(x, y, heights, attributes) {
  const width = x(1) - x(0);
  const gap = width > 5 ? width * 0.08 : Math.min((width - 1.2) / 2, 0);
  const shapes = steps.columns.map((column, index) => {
    const [low, high] = heights(column);
    return high > low ? `M${x(index) + gap} ${y(low)}V${y(high)}H${x(index + 1) - gap}V${y(low)}Z` : "";
  });
  return svg("path", { d: shapes.join(""), "shape-rendering": "crispEdges", ...attributes });
}

// Warm-up can take a thousand times as long as a step, so it may run off the top, under an arrow.
function stepChart(title, heightOf, marks, describe) {
  const all = largest(steps.columns.map(heightOf));
  const steady = largest(steps.columns.map((column) =>
    Math.min(heightOf(column), column.warmup ? column.steadyMax : Infinity)));
  const top = 1.05 * (steady > 0 && all > 1.5 * steady ? steady : all);
  const arrows = (x, y) => steps.columns.flatMap((column, index) => (heightOf(column) <= top ? [] :
    [svg("path", { d: `M${x(index + 0.5)} ${y(top) - 9}l4 6h-8z`, fill: "var(--soft)" })]));
  return chart({
    title, top, axis: stepAxis, units: TIME_UNITS, height: 200,
    marks: (x, y) => [...marks(x, y), ...arrows(x, y)],
    describe: (cell) => [columnTitle(steps.columns[cell]), describe(steps.columns[cell])],
  });
}

function jobsCard() {
  if (steps.jobCount < 2) return null;
  const [taken, ...others] = steps.jobs;
  const more = steps.jobCount - steps.jobs.length;
  return card(
    html("p", { class: "warn" }, `${count(steps.jobCount)} unrelated jobs have steps here. Steps and ranks are of: ${taken}`),
    note("Operations, functions and memory are of all together. The options in brackets choose another:"),
    others.map((job) => note(job)), more > 0 && note(`and ${count(more)} more`));
}

function stepTimeCard() {
  if (steps.columns.length === 0) return null;
  const isWarmup = (column) => column.warmup === column.count;
  const marks = (x, y) => [
    bars(x, y, (column) => [column.mean, column.max], { fill: "var(--c1)" }),
    bars(x, y, (column) => [0, isWarmup(column) ? 0 : column.mean], { fill: "var(--c0)" }),
    bars(x, y, (column) => [0, isWarmup(column) ? column.mean : 0], { fill: "var(--other)" }),
  ];
  const describe = (column) => (column.count === 1 ? [["Time", duration(column.max)]] : [
    [`Slowest: step ${column.slowest} on ${column.slowestOn}`, duration(column.max), "var(--c1)"],
    [`Mean of ${count(column.count)}`, duration(column.mean), "var(--c0)"],
    ["Fastest", duration(column.min)],
  ]);
  const hasMany = steps.columns.some((column) => column.count > 1);
  return card(
    html("div", {}, html("h3", {}, "Step time"), note("Drag over any chart to export that window.")),
    stepChart("Step time", (column) => column.max, marks, describe),
    legend([
      { name: hasMany ? "mean" : "step", colour: "var(--c0)" },
      hasMany && { name: "slowest", colour: "var(--c1)" },
      steps.columns.some(isWarmup) && { name: "warm-up", colour: "var(--other)" },
    ].filter(Boolean)));
}

// A part that is too thin to see, in any step, needs no place here.
const partsLegend = () => legend(stepParts.flatMap(({ name, colour }, index) => {
  if (!steps.columns.some(({ parts }) => parts && parts[index] > sum(parts) / 100)) return [];
  const share = steps.parts ? " " + percent(shareOf(steps.parts[index], sum(steps.parts))) : "";
  const label = html("span", { title: name }, shorten(name, 26));
  return [{ colour, name: [label, html("span", { class: "note" }, share)] }];
}));

function partsCard() {
  if (steps.partNames.length === 0) return null;
  const title = "Where each step's time goes";
  const below = (column, index) => sum((column.parts ?? []).slice(0, index));
  const marks = (x, y) => stepParts.map(({ colour }, index) =>
    bars(x, y, (column) => [below(column, index), below(column, index + 1)], { fill: colour }));
  const describe = ({ parts }) => (parts
    ? stepParts.map(({ name, colour }, index) => [name, duration(parts[index]), colour]).reverse()
    : [["Its spans have expired", ""]]);
  return card(
    html("div", {}, html("h3", {}, title),
      note("The outermost spans of each rank's main thread, with those since the step before.")),
    stepChart(title, (column) => below(column, stepParts.length), marks, describe),
    partsLegend());
}

function stack(values, kinds, longest) {
  return html("div", { class: "stack" }, values.map((value, index) => html("i", {
    style: `width: ${100 * shareOf(value, longest)}%; background: ${kinds[index].colour}`,
    title: `${kinds[index].name}: ${duration(value)}`,
  })));
}

function ranksCard() {
  if (steps.ranks.length < 2) return null;
  const peaks = new Map(report.peaks);
  const stretch = report.waits;
  const waits = new Map(stretch.rows.map(([process, all, wait, last]) => [process, { all, wait, last }]));
  const gpus = new Map(report.gpus.map((gpu) => [gpu.process, gpu]));
  const longest = largest(steps.ranks.map((rank) => sum(rank.parts ?? [])));
  const from = (map, figure) => ({ process }) => (map.has(process) ? figure(map.get(process)) : undefined);
  const thinned = steps.rankCount > steps.ranks.length &&
    ` The first ${count(steps.ranks.length)} of ${count(steps.rankCount)}.`;
  const sampled = waits.size > 0 && ` Waits in collectives are from ${stepsLabel(
    steps.columns.filter((column) => column.from >= stretch.from && column.to <= stretch.to))}.`;
  return card(note("Step figures leave warm-up out.", sampled, thinned), table([
    { title: "Rank", kind: "text", value: (rank) => rank.label },
    { title: "Host", kind: "text", value: (rank) => (report.hosts > 1 ? rank.host : undefined) },
    { title: "Steps", value: (rank) => rank.count, show: count },
    { title: "Median", value: (rank) => rank.median, show: duration },
    { title: "Slowest", value: (rank) => rank.max, show: duration },
    { title: "Mean step", kind: "wide", value: (rank) => rank.parts && sum(rank.parts),
      show: (_, rank) => stack(rank.parts, stepParts, longest) },
    { title: "Wait", value: from(waits, ({ wait, all }) => wait / all), show: duration,
      help: "For other ranks, in a mean collective" },
    { title: "Came last", kind: "share", value: from(waits, ({ last, all }) => last / all),
      help: "The share of its collectives in which the others waited for it" },
    { title: "GPU busy", kind: "share", value: from(gpus, ({ busy, dur }) => shareOf(busy, dur)) },
    { title: "Peak memory", value: from(peaks, (peak) => peak), show: size, help: "Resident" },
  ], steps.ranks, "Rank"), partsLegend());
}

