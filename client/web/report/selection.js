// The window that was dragged over a chart, and the command that exports it.

const selectionBar = html("div", { id: "selection", class: "card", role: "status", hidden: "" });
const selectionListeners = [];

// A time since 1970 needs more digits than a number has.
function timeArgument(offset) {
  const ts = BigInt(report.from.replace(/\D/g, "")) + BigInt(Math.round(offset));
  const digits = ts.toString().padStart(10, "0");
  return `@${digits.slice(0, -9)}.${digits.slice(-9)}`;
}

function commandLine(rest, start = report.command) {
  const code = html("code", {}, start + rest);
  const button = html("button", { class: "button", onclick: copy }, "Copy");
  async function copy() {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
    }
  }
  return html("div", { class: "command" }, code, button);
}

// `range` has `from`, `to` and perhaps a `label`. Null clears it.
function select(range) {
  selectionListeners.forEach((listener) => listener(range));
  selectionBar.hidden = !range;
  if (!range) return;
  const { from, to, label } = range;
  const what = `${duration(to - from)} from +${duration(report.offset + from)}`;
  selectionBar.replaceChildren(
    row(html("h3", {}, "Export ", label ? `${label}: ${what}` : what),
      html("button", { class: "note", onclick: () => select(null) }, "Close (Esc)")),
    commandLine(` --from ${timeArgument(from)} --to ${timeArgument(to)} -o window.json`));
}

addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  select(null);
  hideTip();
});

