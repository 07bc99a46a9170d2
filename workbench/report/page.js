const $ = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

const bytes = Uint8Array.from(atob($("#data").textContent), (letter) => letter.charCodeAt(0));
const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
const data = await new Response(inflated).json();

const MARKS = { "+": "added", "-": "removed", "@": "gap", " ": "" };
const LINES_PER_BLOCK = 200;
const state = { step: 1, tab: $("[data-tab=errors]") ? "errors" : "diff", view: 0 };
const stage = () => data.stages[data.steps[state.step].stage];

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function onPress(node, action) {
  node.onclick = action;
  node.onkeydown = (event) => event.key === "Enter" && action();
}

// A line's HTML was escaped when it was highlighted; everything else is set as text.
const code = (line) => element("code", { innerHTML: data.lines[line][0] });
const place = (line) => data.places[data.lines[line][1]];

function showSource(line) {
  const [file, number, module, text] = place(line);
  const where = [module, file && `${file}:${number}`].filter(Boolean).join("  ·  ");
  $("#detail").replaceChildren(code(line), element("span", {}, where), element("code", {}, text));
}

function row([mark, line]) {
  const [file, number, module] = place(line);
  const text = code(line);
  text.dataset.mark = mark;
  const where = [file && `${file.split(/[\\/]/).pop()}:${number}`, module].join(" ");
  const properties = { className: `line ${MARKS[mark]}`, onclick: () => showSource(line) };
  return element("div", properties, text, element("small", {}, where));
}

function listing(marked, whenEmpty) {
  const wanted = $("#filter").value.toLowerCase();
  const rows = marked.map(row).filter((node) => node.textContent.toLowerCase().includes(wanted));
  if (!rows.length) return [element("p", {}, marked.length ? "No line matches." : whenEmpty)];
  // The browser lays out only the blocks that are in sight.
  const blocks = [];
  while (rows.length) {
    blocks.push(element("div", { className: "lines" }, ...rows.splice(0, LINES_PER_BLOCK)));
  }
  return blocks;
}

function drawBox(box, [x, y, width, height]) {
  const corner = { x: -width / 2, y: -height / 2, rx: box.kind === "port" ? 18 : 4 };
  const node = shape(
    "g",
    { class: box.kind, transform: `translate(${x} ${y})`, tabindex: 0 },
    shape("rect", { ...corner, width, height }),
    ...box.label.map((text, index) => shape("text", { y: 15 * index - 3 }, text)),
  );
  if (box.kind === "module") onPress(node, () => show({ view: box.view }));
  if (box.kind === "op") onPress(node, () => showSource(stage().lines[box.line]));
  return node;
}

function graph() {
  const views = stage().views;
  if (!views.length) return [];
  const trail = [];
  for (let index = state.view; views[index].parent !== null; index = views[index].parent) {
    trail.unshift(index);
  }
  const roots = [...views.keys()].filter((index) => views[index].parent === null);
  const link = (view) => element("button", { onclick: () => show({ view }) }, views[view].name);
  $("#trail").replaceChildren(...[...roots, ...trail].map(link));

  const { boxes, layout } = views[state.view];
  const tip = { id: "tip", refX: 7, refY: 3.5, markerWidth: 8, markerHeight: 8, orient: "auto" };
  const curve = ([start, ...rest]) =>
    shape("path", { d: `M${start}C${rest.join(" ")}`, "marker-end": "url(#tip)" });
  const drawing = shape(
    "svg",
    { width: layout.size[0], height: layout.size[1] },
    shape("marker", tip, shape("path", { d: "M0,1L7,3.5L0,6Z" })),
    ...layout.curves.map(curve),
    ...boxes.map((box, index) => drawBox(box, layout.boxes[index])),
  );
  return [drawing];
}

const TABS = {
  diff: () => listing(data.steps[state.step].diff, "Nothing changed in this step."),
  ir: () => listing(stage().lines.map((line) => [" ", line]), "The module is empty."),
  graph,
  errors: () => [],
};

function show(changes) {
  Object.assign(state, changes);
  all("#pipeline tbody tr").forEach((node, i) => node.classList.toggle("chosen", i === state.step));
  all(".facts").forEach((node, index) => (node.hidden = index !== state.step));
  all("[data-tab]").forEach((tab) => tab.classList.toggle("chosen", tab.dataset.tab === state.tab));
  $("#errors").hidden = state.tab !== "errors";
  $("#content").hidden = state.tab === "errors";
  $("#filter").hidden = !["diff", "ir"].includes(state.tab);
  $("#trail").replaceChildren();
  $("#content").replaceChildren(...TABS[state.tab]());
  $("#content").scrollTo(0, 0);
}

function chooseStep(step) {
  // The graph stays on the module that is open, if the other step has it too.
  const path = stage().views[state.view]?.path;
  const views = data.stages[data.steps[step].stage].views;
  const view = Math.max(views.findIndex((other) => other.path === path), 0);
  const lacksDiff = state.tab === "errors" || (state.tab === "diff" && step === 0);
  show({ step, view, tab: lacksDiff ? "ir" : state.tab });
}

all("#pipeline tbody tr").forEach((node, step) => onPress(node, () => chooseStep(step)));
all("[data-tab]").forEach((node) => (node.onclick = () => show({ tab: node.dataset.tab })));
$("#filter").oninput = () => show({});
show({});
