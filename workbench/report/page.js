const $ = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

const bytes = Uint8Array.from(atob($("#data").textContent), (letter) => letter.charCodeAt(0));
const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
const data = await new Response(inflated).json();

const MARKS = { "+": "added", "-": "removed", "@": "gap", " ": "" };
const LINES_PER_BLOCK = 200;
const MOST_FIRINGS = 200;
const FIXED_TABS = ["errors", "summary"];
const state = { step: 1, tab: $("[data-tab=errors]") ? "errors" : "diff", view: 0, rule: null };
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

const wanted = (node) => node.textContent.toLowerCase().includes($("#filter").value.toLowerCase());
const shortly = ([file, number, module]) =>
  [file && `${file.split(/[\\/]/).pop()}:${number}`, module].join(" ");

function showRule(rule, firing = null) {
  $("#filter").value = "";
  show({ tab: "rules", rule, firing });
}

function showSource(line) {
  const [file, number, module, text] = place(line);
  const path = file.split(/site-packages[\\/]/).pop();
  const where = [module, file && `${path}:${number}`].filter(Boolean).join("  ·  ");
  const links = data.lines[line][2].map((firing) => {
    const [rule] = data.firings[firing];
    return element("button", { onclick: () => showRule(rule, firing) }, rule);
  });
  const made = links.length ? ["Made by", ...links] : [];
  $("#detail").replaceChildren(
    code(line),
    element("span", {}, where),
    element("code", {}, text),
    element("span", { id: "origins" }, ...made),
  );
}

function row([mark, line]) {
  const text = code(line);
  text.dataset.mark = mark;
  const properties = { className: `line ${MARKS[mark]}`, onclick: () => showSource(line) };
  return element("div", properties, text, element("small", {}, shortly(place(line))));
}

function listing(marked, whenEmpty) {
  const rows = marked.map(row).filter(wanted);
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

// In a rule's description, backticks mark code.
const prose = (text) => text.split("`").map((part, i) => (i % 2 ? element("code", {}, part) : part));
const cells = (tag, ...contents) => contents.map((c) => element(tag, {}, ...[c].flat()));

function ruleTable() {
  const rows = data.rules.map(({ name, fired, missed, doc }) => {
    const node = element("tr", { tabIndex: 0 }, ...cells("td", name, fired, missed, prose(doc)));
    node.dataset.rule = name;
    onPress(node, () => showRule(name));
    return node;
  });
  const head = element("tr", {}, ...cells("th", "Rule", "Fired", "Near misses", "What it does"));
  return [element("table", { id: "rules" }, head, ...rows.filter(wanted))];
}

function firingCard([, step, source, diff]) {
  const where = data.places[source];
  const title = element("b", {}, shortly(where));
  const head = [title, element("code", {}, where[3]), element("small", {}, data.passes[step])];
  return element("div", { className: "firing" }, element("header", {}, ...head), ...diff.map(row));
}

function missRow([reason, source, count]) {
  const where = shortly(data.places[source]) + (count > 1 ? ` (and ${count - 1} more like it)` : "");
  return element("div", { className: "miss" }, reason, element("small", {}, where));
}

function ruleView() {
  const { name, doc, fired, missed, misses } = data.rules.find((rule) => rule.name === state.rule);
  const back = element("button", { onclick: () => showRule(null) }, "all rules");
  $("#trail").replaceChildren(back, element("button", { onclick: () => showRule(name) }, name));
  const cards = [];
  for (const [number, firing] of data.firings.entries()) {
    if (firing[0] !== name || (state.firing ?? number) !== number) continue;
    const card = firingCard(firing);
    if (wanted(card) && cards.push(card) === MOST_FIRINGS) break;
  }
  const shown = cards.length < fired ? `, of which ${cards.length} shown` : "";
  return [
    element("h2", { id: "rule" }, name),
    element("p", {}, ...prose(doc)),
    element("h2", {}, `${missed} near miss(es)`),
    element("div", { id: "misses" }, ...misses.map(missRow).filter(wanted)),
    element("h2", {}, `Fired ${fired} time(s)${shown}`),
    ...cards,
  ];
}

const TABS = {
  diff: () => listing(data.steps[state.step].diff, "Nothing changed in this step."),
  ir: () => listing(stage().lines.map((line) => [" ", line]), "The module is empty."),
  graph,
  rules: () => (state.rule === null ? ruleTable() : ruleView()),
  errors: () => [],
  summary: () => [],
};

function show(changes) {
  Object.assign(state, changes);
  all("#pipeline tbody tr").forEach((node, i) => node.classList.toggle("chosen", i === state.step));
  all(".facts").forEach((node, index) => (node.hidden = index !== state.step));
  all("[data-tab]").forEach((tab) => tab.classList.toggle("chosen", tab.dataset.tab === state.tab));
  const open = state.tab === "rules" ? state.rule : null;
  all("aside [data-rule]").forEach((n) => n.classList.toggle("chosen", n.dataset.rule === open));
  for (const tab of FIXED_TABS) $(`#${tab}`).hidden = state.tab !== tab;
  $("#content").hidden = FIXED_TABS.includes(state.tab);
  $("#filter").hidden = !["diff", "ir", "rules"].includes(state.tab);
  $("#trail").replaceChildren();
  $("#content").replaceChildren(...TABS[state.tab]());
  $("#content").scrollTo(0, 0);
}

function chooseStep(step) {
  // The graph stays on the module that is open, if the other step has it too.
  const path = stage().views[state.view]?.path;
  const views = data.stages[data.steps[step].stage].views;
  const view = Math.max(views.findIndex((other) => other.path === path), 0);
  const tab = [...FIXED_TABS, "rules"].includes(state.tab) ? "diff" : state.tab;
  show({ step, view, tab: tab === "diff" && step === 0 ? "ir" : tab });
}

all("#pipeline tbody tr").forEach((node, step) => onPress(node, () => chooseStep(step)));
all("aside [data-rule]").forEach((node) => onPress(node, () => showRule(node.dataset.rule)));
all("[data-tab]").forEach((tab) => (tab.onclick = () => show({ tab: tab.dataset.tab, rule: null })));
$("#filter").oninput = () => show({});
show({});
