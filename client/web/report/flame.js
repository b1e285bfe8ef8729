// The flame graph, with callers above. Its nodes are buttons, and only one is in the tab order.

const FLAME_ROW = 22;

// Each item has an `id`, a `parentId`, a `name` and a `total`, and comes after its parent.
function flameTree(items) {
  const root = { name: "all threads", isPlain: true, level: 0, children: [] };
  const nodes = new Map([[0, root]]);
  for (const item of items) {
    const parent = nodes.get(item.parentId);
    const node = { ...item, parent, level: parent.level + 1, children: [] };
    parent.children.push(node);
    nodes.set(item.id, node);
  }
  nodes.forEach((node) => node.children.sort((a, b) => b.total - a.total));
  root.total = sum(root.children.map((node) => node.total));
  return root;
}

// Names with one prefix, such as "aten", get neighbouring hues.
function flameColour({ name, isPlain }) {
  const hash = (text) => [...text].reduce((value, letter) => (value * 31 + letter.codePointAt(0)) % 9973, 7);
  const hue = [28, 268, 168, 48, 212, 190][hash(name.split(/[:.#]/)[0]) % 6] + (hash(name) % 21) - 10;
  return isPlain ? "var(--none)" : `hsl(${hue} var(--flame))`;
}

function spansFlameCard() {
  if (report.operations.rows.length === 0) return null;
  const root = flameTree(report.flame.map(([id, parentId, name, count, total, self]) =>
    ({ id, parentId, name, count, total, self: parentId ? self : undefined, isPlain: !parentId })));
  root.count = sum(root.children.map((node) => node.count));
  return flameCard(root, report.flamePruned);
}

function flameCard(root, isPruned, remark) {
  const graph = html("div", { class: "flame", onpointerleave: hideTip, onfocusout: hideTip });
  let zoomed = root, wanted = "", buttons = new Map();

  const describe = (node, x, y) => showTip(x, y, node.name, [
    ...(node.count === undefined ? [] : [[node.level < 2 ? "Threads" : "Count", count(node.count)]]),
    ["Total", `${duration(node.total)} · ${percent(shareOf(node.total, root.total))}`],
    ...(node.self === undefined ? [] : [["Self", duration(node.self)]]),
  ]);
  function onKey(event, node) {
    const level = [...buttons.keys()].filter((other) => other.level === node.level);
    const moves = {
      ArrowUp: node.parent, ArrowDown: node.children.find((child) => buttons.has(child)),
      ArrowLeft: level[level.indexOf(node) - 1], ArrowRight: level[level.indexOf(node) + 1],
    };
    if (!(event.key in moves)) return;
    event.preventDefault();
    buttons.get(moves[event.key])?.focus();
  }
  function addButton(node, left, width) {
    const button = html("button", {
      class: node.name.toLowerCase().includes(wanted) ? undefined : "faded",
      tabindex: node === zoomed ? 0 : -1, "aria-label": `${node.name}, ${duration(node.total)}`,
      style: `left: ${100 * left}%; width: ${100 * width}%; top: ${node.level * FLAME_ROW}px;` +
        `background: ${flameColour(node)}`,
      onclick: () => (draw(node), buttons.get(node).focus({ preventScroll: true })),
      onpointermove: (event) => describe(node, event.clientX, event.clientY),
      onfocus: () => describe(node, button.getBoundingClientRect().left, button.getBoundingClientRect().bottom),
      onkeydown: (event) => onKey(event, node),
    }, width > 0.02 && node.name);
    buttons.set(node, button);
  }
  function place(node, left, width) {
    if (width < 0.001) return;
    addButton(node, left, width);
    const whole = Math.max(node.total, sum(node.children.map((child) => child.total)));
    for (const child of node.children) {
      const part = width * shareOf(child.total, whole);
      place(child, left, part);
      left += part;
    }
  }
  function draw(node) {
    zoomed = node;
    buttons = new Map();
    for (let caller = node.parent; caller; caller = caller.parent) addButton(caller, 0, 1);
    place(node, 0, 1);
    graph.replaceChildren(...buttons.values());
    graph.style.height = (largest([...buttons.keys()].map(({ level }) => level)) + 1) * FLAME_ROW + "px";
  }

  draw(root);
  return card(
    row(note("Width is time. Click to zoom in, and on a row above to zoom out.", remark,
      isPruned > 0 && " The lightest and deepest paths are pruned; their time is in their callers."),
    searchBox("Highlight a name", (text) => ((wanted = text), draw(zoomed)))),
    graph);
}

