// Sortable tables. A column has a `title`, a `value` of each row, and perhaps a way to `show` it, a
// `kind` ("text", "wide" or "share") and a `help`. One that has no value in any row is left out.

function tableCell({ value, show = String, kind }, item) {
  const shown = value(item);
  if (shown === undefined) return html("td", { class: "note" }, "–");
  return html("td", {
    class: kind,
    style: kind === "share" ? `--share: ${percent(shown)}` : undefined,
    title: kind === "wide" && typeof shown === "string" ? shown : undefined,
  }, kind === "share" ? percent(shown) : show(shown, item));
}

const collator = new Intl.Collator("en", { numeric: true });
const compareValues = (a = -1, b = -1) => (typeof a === "string" ? collator.compare(a, b) : a - b);

function table(allColumns, items, sortedBy) {
  const columns = allColumns.filter(({ value }) => items.some((item) => value(item) !== undefined));
  const rows = items.map((item) =>
    ({ item, node: html("tr", {}, columns.map((column) => tableCell(column, item))) }));
  const body = html("tbody");
  const heads = columns.map((column, index) =>
    html("th", { class: column.kind, scope: "col", title: column.help },
      html("button", { onclick: () => sortBy(index) }, column.title)));

  function sortBy(index) {
    const { value } = columns[index];
    const before = heads[index].getAttribute("aria-sort");
    const rises = before ? before === "descending" : typeof value(items[0]) === "string";
    heads.forEach((head) => head.removeAttribute("aria-sort"));
    heads[index].setAttribute("aria-sort", rises ? "ascending" : "descending");
    rows.sort((a, b) => (rises ? 1 : -1) * compareValues(value(a.item), value(b.item)));
    body.replaceChildren(...rows.map(({ node }) => node));
  }

  sortBy(columns.findIndex(({ title }) => title === sortedBy));
  return html("div", { class: "scroll" },
    html("table", {}, html("thead", {}, html("tr", {}, heads)), body));
}

const searchBox = (label, onChange) => html("input", {
  type: "search", placeholder: label, "aria-label": label,
  oninput: (event) => onChange(event.target.value.toLowerCase()),
});

const filterBox = (sorted) => searchBox("Filter by name", (wanted) => {
  for (const line of sorted.querySelectorAll("tbody tr"))
    line.hidden = !line.firstChild.textContent.toLowerCase().includes(wanted);
});

// Operations or kernels. Only the first have children, and so a self time.
function totalsCard(totals, hasSelf) {
  if (totals.rows.length === 0) return null;
  const sorted = table([
    { title: "Name", kind: "wide", value: (item) => item.name },
    { title: "Category", kind: "text", value: (item) => (hasSelf ? item.category : undefined) },
    { title: "Count", value: (item) => item.count, show: count },
    { title: "Total", value: (item) => item.total, show: duration },
    { title: "Self", value: (item) => (hasSelf ? item.self : undefined), show: duration,
      help: "Time in none of its children" },
    { title: "Share", kind: "share", value: (item) => shareOf(item.self, totals.self),
      help: hasSelf ? "Of all self time, on all threads" : "Of all kernels' time" },
    { title: "Mean", value: (item) => item.total / item.count, show: duration },
    { title: "Max", value: (item) => item.max, show: duration },
  ], totals.rows, hasSelf ? "Self" : "Total");
  const names = totals.inexact
    ? `The ${totals.rows.length} heaviest names. There were too many to sum them all, so these ` +
      "figures may be too low."
    : totals.names > totals.rows.length
      ? `The ${totals.rows.length} heaviest of ${count(totals.names)} names.`
      : `${counted(totals.names, "name")}.`;
  return card(
    row(note(`${counted(totals.count, hasSelf ? "span" : "kernel")}. ${names}`),
      filterBox(sorted)),
    sorted);
}

