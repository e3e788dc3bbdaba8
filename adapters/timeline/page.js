"use strict";
// Users' text reaches the page only through textContent.

const byId = (id) => document.getElementById(id);
const trace = JSON.parse(byId("trace").textContent);
const LANE = 20, MARGIN = 14, LETTER = 6.3, MOST_DRAWN = 1500;
const lastStep = trace.steps.length - 1;
const view = { step: lastStep, range: null, chosen: null };

function add(parent, tag, attributes = {}, text = "") {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// What held after a step. A null time is the end of time.

function valueAt(pairs, step, otherwise) {
  const pair = pairs.findLast(([since]) => since <= step);
  return pair ? pair[1] ?? Infinity : otherwise;
}
const endAt = (bar, step = view.step) => valueAt(bar.ends, step, bar.start);
const alive = (track) => track.bars.filter((bar) => endAt(bar) > bar.start);

function isFinal(operator, bar, cti) {
  if (operator.revisions === "none" || cti === Infinity) return true;
  return (operator.revisions === "deletions" ? bar.start : endAt(bar)) < cti;
}

// The events behind a result.

function sharing(pairs, track, bar, other) {
  const places = pairs.map(([own, theirs]) => [track.columns.indexOf(own), other.columns.indexOf(theirs)]);
  return alive(other).filter((each) => places.every(([own, theirs]) => bar.values[own] === each.values[theirs]));
}

function spansOf(operator, bar) {
  if (!operator.windows) return [[bar.start, endAt(bar)]];
  const windows = sharing(operator.keys.map((key) => [key, key]), operator, bar, operator.windows);
  const spans = windows.map((each) => [each.start, endAt(each)]).filter(([a, b]) => a <= bar.start && bar.start <= b);
  const ending = spans.filter(([, end]) => end === endAt(bar) || end === bar.start);
  return ending.length && endAt(bar) - bar.start === 1 ? ending : spans.filter(([, end]) => bar.start < end);
}

const RELATIONS = {
  "same start": (start, _end, from, _to, [earlier, later]) => from - earlier <= start && start <= from + later,
  "same end": (_start, end, from, to) => end === to || end === from,
  "ends it": (start, _end, _from, to) => start === to,
  overlap: (start, end, from, to) => start < to && from < end,
  start: (start, _end, from, to) => from <= start && start < to,
  end: (_start, end, from, to) => from < end && end <= to,
  before: (start, _end, from) => start <= from,
  "last before": (start, _end, from) => start <= from,
  "first after": (start, _end, from) => start >= from,
};

function collectBehind(operator, bar, found) {
  const spans = spansOf(operator, bar);
  for (const link of operator.links) {
    const input = trace.operators[link.input];
    const isRelated = (each) => spans.some((span) => RELATIONS[link.time](each.start, endAt(each), ...span, link.reach));
    let events = sharing(link.columns, operator, bar, input).filter(isRelated);
    if (link.time === "last before") events = events.sort((a, b) => a.start - b.start).slice(-1);
    if (link.time === "first after") events = events.sort((a, b) => a.start - b.start).slice(0, 1);
    // Of events that look alike, one that came with the result is its cause.
    const together = events.filter((each) => each.ends[0][0] === bar.ends[0][0]);
    if (link.time === "same start" && !link.reach[0] && together.length) events = together;
    for (const each of events.filter((event) => !found.has(event))) collectBehind(input, each, found.add(each));
  }
  return found;
}

// Times.

const { perMs, zone } = trace.clock;
const originMs = Number(trace.clock.origin);
const wallClock = new Intl.DateTimeFormat("sv", { timeZone: zone ?? "UTC", dateStyle: "short", timeStyle: "medium" });

function showTime(time) {
  if (time === Infinity) return "open";
  if (!perMs) return String(BigInt(trace.clock.origin) + BigInt(Math.round(time)));
  const date = new Date(originMs + Math.floor(time / perMs));
  if (Number.isNaN(date.getTime())) return "far off";
  const perSecond = 1000 * perMs, fraction = date.getUTCMilliseconds() * perMs + (((time % perMs) + perMs) % perMs);
  return wallClock.format(date) + (fraction / perSecond).toFixed(9).slice(1).replace(/\.?0+$/, "");
}

function axisTicks([from, to], count) {
  const rough = Math.max((to - from) / count, 1), power = 10 ** Math.floor(Math.log10(rough));
  let stride = power * [1, 2, 5, 10].find((factor) => power * factor >= rough);
  let phase = Number(BigInt(trace.clock.origin) * BigInt(perMs ?? 1) % BigInt(stride));
  if (perMs && rough > 1000 * perMs) {
    const seconds = rough / perMs / 1000, DAY = 86400;
    const round = [2, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200].find((s) => s >= seconds);
    stride = (round ?? DAY * Math.ceil(seconds / DAY)) * 1000 * perMs;
    const wallMs = Date.parse(`${showTime(0).replace(" ", "T")}Z`) || originMs;
    phase = (wallMs % (stride / perMs)) * perMs;
  }
  const first = Math.ceil((from + phase) / stride) * stride - phase;
  return Array.from({ length: Math.max(Math.floor((to - first) / stride) + 1, 0) }, (_, n) => first + n * stride);
}

const wholeRange = (() => {
  let from = Infinity, to = -Infinity;
  for (const bar of trace.operators.flatMap((operator) => operator.bars)) {
    from = Math.min(from, bar.start);
    to = Math.max(to, ...bar.ends.map(([, end]) => end ?? bar.start + 1));
  }
  return from < to ? [from, to + (to - from) / 25] : [0, 1];
})();

// Drawing.

function scale() {
  const [from, to] = view.range ?? wholeRange, width = byId("axis").clientWidth, inner = width - 2 * MARGIN;
  const x = (time) => Math.min(Math.max(MARGIN + ((time - from) / (to - from)) * inner, -5), width + 5);
  return { from, to, width, x, timeAt: (pixel) => from + ((pixel - MARGIN) / inner) * (to - from) };
}

function drawAxis({ from, to, width, x }) {
  const axis = byId("axis");
  axis.replaceChildren();
  let lastDay = "";
  for (const time of axisTicks([from, to], width / 110)) {
    const [day, clock] = perMs ? showTime(time).split(" ") : ["", showTime(time)];
    add(axis, "line", { x1: x(time), x2: x(time), y1: 16, y2: 34 });
    add(axis, "text", { x: x(time) + 3, y: 28 }, clock);
    if (day !== lastDay) add(axis, "text", { x: x(time) + 3, y: 14 }, (lastDay = day));
  }
}

const payloadOf = (operator, bar) => operator.columns.map((name, n) => `${name}=${bar.values[n]}`).join(", ");
const describe = (operator, bar, end) => `[${showTime(bar.start)}, ${showTime(end)})  ${payloadOf(operator, bar)}`;

function captionOf(operator, bar) {
  const isTime = (value) => perMs && /^\d{4}-\d\d-\d\d \d\d:/.test(value);
  const parts = operator.columns.map((name, n) => [name, bar.values[n]]).filter(([, value]) => !isTime(value));
  return parts.map(([name, value]) => (operator.keys.includes(name) ? value : `${name}=${value}`)).join(" ");
}

function drawBar(svg, operator, piece, withCaption, { x }, laneEnds) {
  const left = x(piece.from), width = Math.max(x(piece.to) - left - 1, 5);
  const caption = captionOf(operator, piece.bar), isBeside = withCaption && width < 40;
  const letters = isBeside ? 24 : Math.floor((width - 6) / LETTER);
  const text = letters < 4 ? "" : caption.length > letters ? `${caption.slice(0, letters - 1)}…` : caption;
  let lane = laneEnds.findIndex((end) => end <= left + 0.5);
  if (lane < 0) lane = laneEnds.length;
  laneEnds[lane] = left + width + (isBeside ? text.length * LETTER + 10 : 0);

  const group = add(svg, "g", { class: `bar ${piece.classes.filter(Boolean).join(" ")}` }), y = 5 + lane * LANE;
  add(group, "title", {}, describe(operator, piece.bar, piece.to));
  add(group, "rect", { x: left, y, width, height: LANE - 5, rx: 3 });
  add(group, "text", { x: left + 4 + (isBeside ? width : 0), y: y + 11, class: isBeside ? "beside" : "" }, text);
  group.addEventListener("click", () => show({ chosen: view.chosen?.bar === piece.bar ? null : { operator, ...piece } }));
}

function piecesOf(operator, cti, behind) {
  return operator.bars.flatMap((bar) => {
    const end = endAt(bar), before = endAt(bar, view.step - 1), pieces = [];
    const marks = [end > before && "fresh", behind.has(bar) && "behind", view.chosen?.bar === bar && "chosen"];
    const state = isFinal(operator, bar, cti) ? "final" : "tentative";
    if (end > bar.start) pieces.push({ bar, from: bar.start, to: end, classes: [state, ...marks] });
    if (end < before) pieces.push({ bar, from: end, to: before, classes: ["retracted"] });
    return pieces;
  });
}

function drawOperator(operator, { svg, status }, behind, axis) {
  const { from, to, width, x } = axis, cti = valueAt(operator.ctis, view.step, -Infinity);
  const pieces = piecesOf(operator, cti, behind).filter((piece) => piece.from < to && piece.to > from);
  const drawn = pieces.sort((a, b) => a.from - b.from).slice(0, MOST_DRAWN), laneEnds = [];
  svg.replaceChildren();
  add(svg, "rect", { class: "settled", width: Math.max(x(cti), 0), height: "100%" });
  const windows = operator.isWindow ? alive(operator.windows ?? operator) : [];
  const bounds = new Set(windows.flatMap((bar) => [x(bar.start), x(endAt(bar))].map(Math.round)));
  for (const at of bounds.size < width / 4 ? bounds : []) add(svg, "line", { class: "bound", x1: at, x2: at, y2: "100%" });
  for (const piece of drawn) drawBar(svg, operator, piece, drawn.length <= 40, axis, laneEnds);
  add(svg, "line", { class: "cti", x1: x(cti), x2: x(cti), y2: "100%" });
  svg.setAttribute("height", 6 + Math.max(laneEnds.length, 2) * LANE);
  const progress = cti === -Infinity ? "no CTI yet" : `CTI ${cti === Infinity ? "at the end of time" : showTime(cti)}`;
  status.textContent = progress + (drawn.length < pieces.length ? `; zoom in to see all ${pieces.length} events` : "");
}

const panels = trace.operators.map((operator, number) => {
  const section = add(byId("operators"), "section"), inputs = [...new Set(operator.links.map((link) => link.input + 1))];
  const origin = inputs.some((input) => input !== number) ? ` ← ${inputs.join(", ")}` : "";
  const status = add(add(section, "h2", {}, `${number + 1}. ${operator.label}${origin}`), "small");
  return { status, svg: add(add(section, "div", { class: "lanes" }), "svg") };
});

function show(changes = {}) {
  Object.assign(view, changes);
  view.step = Math.min(Math.max(view.step, 0), lastStep);
  if (view.chosen && endAt(view.chosen.bar) <= view.chosen.bar.start) view.chosen = null;
  const { chosen, step } = view, behind = chosen ? collectBehind(chosen.operator, chosen.bar, new Set()) : new Set();
  byId("slider").value = step;
  byId("position").textContent = `step ${step} of ${lastStep}, ${trace.emit}`;
  byId("arrived").textContent = trace.steps[step].text;
  byId("rejected").textContent = trace.steps[step].rejected ?? "";
  byId("whole").hidden = !view.range;
  byId("chosen").hidden = !chosen;
  if (chosen) byId("chosen").textContent = describe(chosen.operator, chosen.bar, endAt(chosen.bar));
  const axis = scale();
  drawAxis(axis);
  trace.operators.forEach((operator, number) => drawOperator(operator, panels[number], behind, axis));
}

// Controls.

byId("axis").addEventListener("pointerdown", (down) => {
  const axis = byId("axis"), at = (event) => event.clientX - axis.getBoundingClientRect().left;
  const band = add(axis, "rect", { height: 34 }), edges = (event) => [at(down), at(event)].sort((a, b) => a - b);
  axis.setPointerCapture(down.pointerId);
  axis.onpointermove = (move) => {
    const [left, right] = edges(move);
    band.setAttribute("x", left);
    band.setAttribute("width", right - left);
  };
  axis.onpointerup = (up) => {
    const [left, right] = edges(up);
    axis.onpointermove = axis.onpointerup = null;
    show(right - left > 5 ? { range: [left, right].map(scale().timeAt) } : {});
  };
});
byId("slider").max = lastStep;
byId("slider").addEventListener("input", (event) => show({ step: Number(event.target.value) }));
byId("back").addEventListener("click", () => show({ step: view.step - 1 }));
byId("forward").addEventListener("click", () => show({ step: view.step + 1 }));
byId("whole").addEventListener("click", () => show({ range: null }));
window.addEventListener("resize", () => show());
byId("plan").textContent = trace.plan;
byId("notes").textContent = trace.notes.join(" ");
show();
