// Where each job's time went: a bar, and its parts as a table.

const UNTRAINED = { "start-up": "var(--other)", "shut-down": "var(--other)", "not seen": "var(--none)" };

function accountCard({ title, lines }) {
  let coloured = 0;
  const items = lines.map((line) =>
    ({ ...line, name: line.part, colour: UNTRAINED[line.part] ?? colourOf(coloured++) }));
  const times = items.map((item) => item.time);
  return card(html("h3", {}, title), stack(times, items, sum(times)), table([
    { title: "Part", kind: "text", value: (item) => item.part, show: (part, item) => [swatch(item.colour), part] },
    { title: "Share", kind: "share", value: (item) => item.tenths / 1000 },
    { title: "Time", value: (item) => item.time, show: duration },
    { title: "A step", value: (item) => item.step, show: duration, help: "The mean after warm-up" },
    { title: "Most in", kind: "wide", value: (item) => item.place },
  ], items, "Time"));
}

function accountCards() {
  const more = report.accountCount - report.accounts.length;
  return [...report.accounts.filter(({ lines }) => lines.length > 0).map(accountCard),
    more > 0 && note(`${counted(more, "more job")}; --job and --pid choose one.`)];
}
