// The user's functions and their flame graph, both estimated from stack samples.

const { functions } = report;

const STATES = [
  { name: "on a CPU", colour: "var(--c2)" }, { name: "waiting for a CPU", colour: "var(--c4)" },
  { name: "blocked", colour: "var(--c0)" }, { name: "waiting for the GIL", colour: "var(--c1)" },
  { name: "unknown", colour: "var(--other)" },
];

function functionsCard() {
  if (functions.rows.length === 0) return null;
  const time = (title, key, help) => ({ title, help, value: (item) => item[key] || undefined, show: duration });
  const cut = (text, title = text) => html("span", { class: "cut", title }, text);
  const sorted = table([
    { title: "Function", kind: "text", value: (item) => item.name, show: (name) => cut(name) },
    { title: "Share", kind: "share", value: (item) => shareOf(item.self, functions.time),
      help: "Of all self time, on all threads" },
    time("Self", "self", "With the libraries that it called, but not your other functions"),
    time("Total", "total", "With all that it called"),
    time("Idle", "idle", "Of helper threads that waited in it; in no other figure"),
    { title: "States", value: (item) => (item.self ? item.states[0] / item.self : undefined),
      show: (_, item) => stack(item.states, STATES, item.self) },
    { title: "Hottest line", kind: "text", value: (item) => item.place, show: (place, item) => cut(place, item.file) },
    { title: "There, mostly in", kind: "text", value: (item) => item.call, show: (call) => cut(call) },
  ], functions.rows, "Share");
  return card(
    row(note(`Estimated from ${counted(functions.samples, "stack sample")}.`,
      functions.count > functions.rows.length &&
        ` The ${functions.rows.length} heaviest of ${count(functions.count)} functions.`,
      functions.idle > 0 && ` Idle threads' ${duration(functions.idle)} are left out.`),
    filterBox(sorted)),
    sorted, legend(STATES.filter((_, state) => functions.rows.some((item) => item.states[state] > 0))));
}

function functionsFlameCard() {
  if (functions.paths.length === 0) return null;
  const root = flameTree(functions.paths.map(([id, parentId, name, total, isUsers]) =>
    ({ id, parentId, name, total, isPlain: !isUsers })));
  root.total = functions.time;
  return flameCard(root, functions.pruned, " Your own functions are in colour.");
}
