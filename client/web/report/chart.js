// Charts. An axis has `cells` of equal width, which the pointer and the keys choose among. It gives
// the `range` of time for some cells, the `extent` in cells of a range, and its `ticks`.

const MARGIN = { left: 58, right: 10, top: 12, bottom: 22 };

// About `wanted` round values from `low` to `high`, with their labels.
function roundTicks(low, high, wanted, units) {
  const [unit, name] = unitFor(high, units);
  const rough = Math.max((high - low) / wanted, 1) / unit;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power;
  const decimals = clamp(-Math.floor(Math.log10(step)), 0, 15);
  const ticks = [];
  const first = Math.ceil(low / unit / step);
  for (let at = 0; at <= wanted + 1 && (first + at) * step * unit <= high; at++) {
    const value = (first + at) * step;
    const label = value.toFixed(decimals) + (name === "%" ? "" : " ") + name;
    ticks.push([value * unit, value === 0 ? "0" : label]);
  }
  return ticks;
}

const timeAxis = {
  cells: 240,
  timeAt: (cell) => Math.round((cell * report.dur) / timeAxis.cells),
  cellAt: (time) => shareOf(time, report.dur) * timeAxis.cells,
  range: (first, last) => ({ from: timeAxis.timeAt(first), to: timeAxis.timeAt(last + 1) }),
  extent: ({ from, to }) => [timeAxis.cellAt(from), timeAxis.cellAt(to)],
  ticks: (wanted) =>
    roundTicks(report.offset, report.offset + report.dur, wanted, TIME_UNITS.slice(2))
      .map(([time, label]) => [timeAxis.cellAt(time - report.offset), label]),
};

function drawAxes({ axis, top, units, height }, x, y, width) {
  const levels = roundTicks(0, top, 5, units).map(([value, label]) => [
    svg("line", { class: "grid", x1: x(0), x2: x(axis.cells), y1: y(value), y2: y(value) }),
    svg("text", { x: x(0) - 7, y: y(value) + 4, "text-anchor": "end" }, label),
  ]);
  const places = axis.ticks(Math.max(Math.floor(width / 110), 2)).map(([cell, label]) =>
    svg("text", {
      x: x(cell), y: height - 5, "text-anchor": x(cell) > width - 30 ? "end" : "middle",
    }, label));
  return [...levels.flat(), ...places];
}

// `plot.marks(x, y)` gives the shapes, and `plot.describe(cell)` a tip's title and lines.
function chart(plot) {
  const { axis, height } = plot;
  const plotHeight = height - MARGIN.top - MARGIN.bottom;
  const chosen = svg("rect", { class: "chosen", y: MARGIN.top, height: plotHeight });
  const cursor = svg("line", { class: "cursor", y1: MARGIN.top, y2: MARGIN.top + plotHeight });
  const picture = svg("svg", {
    class: "chart", height, tabindex: 0, role: "application",
    "aria-label": `${plot.title}. Arrow keys move, and with Shift or Enter choose a window.`,
  });
  let cellWidth = 1, cell = 0, anchor = null, selected = null;
  const x = (place) => MARGIN.left + place * cellWidth;
  const y = (value) => MARGIN.top + plotHeight * (1 - Math.min(shareOf(value, plot.top), 1));

  function showSelection(range) {
    const [left, right] = (selected = range) ? axis.extent(range) : [0, 0];
    fill(chosen, { x: x(left), width: Math.max(x(right) - x(left), 0) }, []);
  }
  function moveTo(place, tipY) {
    cell = clamp(Math.floor(place), 0, axis.cells - 1);
    fill(cursor, { x1: x(cell + 0.5), x2: x(cell + 0.5), visibility: "visible" }, []);
    showTip(picture.getBoundingClientRect().left + x(cell + 0.5), tipY, ...plot.describe(cell));
    if (anchor !== null) select(axis.range(Math.min(anchor, cell), Math.max(anchor, cell)));
  }
  function leave() {
    cursor.setAttribute("visibility", "hidden");
    hideTip();
  }
  const follow = (event) =>
    moveTo((event.clientX - picture.getBoundingClientRect().left - x(0)) / cellWidth, event.clientY);
  function press(event) {
    if (event.button !== 0) return;
    picture.setPointerCapture(event.pointerId);
    anchor = null;
    follow(event);
    anchor = cell;
    follow(event);
  }
  function onKey(event) {
    const leap = Math.ceil(axis.cells / 10);
    const moves = {
      ArrowLeft: -1, ArrowRight: 1, PageUp: -leap, PageDown: leap, Enter: 0,
      Home: -axis.cells, End: axis.cells,
    };
    if (!(event.key in moves)) return;
    event.preventDefault();
    anchor = event.shiftKey || event.key === "Enter" ? anchor ?? cell : null;
    moveTo(cell + moves[event.key], picture.getBoundingClientRect().top);
  }
  const release = () => (anchor = null);

  leave();
  selectionListeners.push(showSelection);
  fill(picture, {
    onpointerdown: press, onpointerup: release, onpointercancel: release, onkeydown: onKey,
    onpointermove: (event) => (event.buttons || release(), follow(event)),
    onpointerleave: leave, onblur: leave,
  }, []);
  const holder = html("div", {}, picture);
  whenResized(holder, (width) => {
    cellWidth = (width - MARGIN.left - MARGIN.right) / axis.cells;
    picture.replaceChildren(...drawAxes(plot, x, y, width), ...plot.marks(x, y), chosen, cursor);
    showSelection(selected);
  });
  return holder;
}

// A slice is [time, least, greatest, last]. The line follows the greatest, and across a stretch
// without samples it holds the last.
function levelPath({ slices, end }, x, y) {
  const at = (time) => x(timeAxis.cellAt(time));
  const moves = slices.map(([time, , greatest, last], index) => {
    const next = slices[index + 1]?.[0] ?? Math.max(end, time);
    const holds = timeAxis.cellAt(next - time) > 2;
    return `V${y(greatest)}${holds ? `V${y(last)}` : ""}H${at(next)}`;
  });
  return `M${at(slices[0][0])} ${y(slices[0][1])}${moves.join("")}`;
}

function levelDuring({ slices, end }, { from, to }) {
  const begun = slices.filter(([time]) => time < to);
  if (begun.length === 0 || from > end) return null;
  const within = begun.filter(([time]) => time >= from);
  return within.length ? largest(within.map((slice) => slice[2])) : begun.at(-1)[3];
}

function levelChart(title, { series, count: all, incomplete }, units, which = "largest") {
  if (series.length === 0) return null;
  const nameOf = ({ owner, name }) =>
    [owner, name?.replace(/ (memory bytes|utilisation %)$/, "")].filter(Boolean).join(" · ");
  const lines = series.map((one) => ({ ...one, name: nameOf(one) }))
    .sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }))
    .map((line, index) => ({ ...line, colour: colourOf(index) }));
  const peak = largest(lines.map((line) => line.peak ?? 0));
  const shapes = (line, x, y) => {
    const path = levelPath(line, x, y);
    const area = `${path}V${y(0)}H${x(timeAxis.cellAt(line.slices[0][0]))}Z`;
    return [svg("path", { d: area, fill: line.colour, opacity: 0.16 / lines.length }),
      svg("path", { class: "line", d: path, stroke: line.colour })];
  };
  const describe = (cell) => [
    "+" + duration(report.offset + timeAxis.timeAt(cell)),
    lines.map((line) => [line, levelDuring(line, timeAxis.range(cell, cell))])
      .filter(([, level]) => level !== null)
      .map(([line, level]) => [line.name, inUnits(level, units), line.colour]),
  ];
  const thinned = all > lines.length &&
    `The ${lines.length} ${which} of ${incomplete ? "the first " : ""}${count(all)}`;
  return card(
    row(html("h3", {}, title), note(thinned)),
    chart({
      title, units, describe, axis: timeAxis, height: 190,
      top: units === PERCENT_UNITS ? 100 : peak * 1.08,
      marks: (x, y) => lines.flatMap((line) => shapes(line, x, y)),
    }),
    legend(lines));
}

