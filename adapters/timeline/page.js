// Shows the view, and changes it by the controls.

function showChosen({ operator, bar }) {
  const life = lifeOf(operator, bar), { step } = view, isAlive = endAt(bar) > bar.start;
  const lastEnd = bar.ends.findLast(([, end]) => end !== bar.start)[1] ?? Infinity;
  const own = ctiOf(operator, bar) > valueAt(operator.ctis, step, -Infinity);
  let state = "May still change.";
  if (step < life.given) state = "Not given yet.";
  else if (!isAlive) state = "Retracted.";
  else if (step >= life.final) state = "Final.";
  byId("result").textContent = describe(operator, bar, isAlive ? endAt(bar) : lastEnd);
  byId("state").textContent = state + (own ? ` The CTI of its ${operator.keyColumn} is ${showTime(ctiOf(operator, bar))}.` : "");
  for (const [name, words] of [["given", "Given"], ["final", "Turns final"], ["deleted", "Retracted"]]) {
    const button = byId(name);
    button.hidden = life[name] === undefined || (name === "final" && life.final === life.given);
    button.textContent = `${words} at step ${life[name]}`;
    button.onclick = () => show({ step: life[name] });
  }
}

function show(changes = {}) {
  Object.assign(view, changes);
  view.step = Math.min(Math.max(view.step, 0), lastStep);
  const { chosen, step } = view, behind = barsBehind(chosen?.operator, chosen?.bar, step);
  byId("slider").value = step;
  byId("position").textContent = `step ${step} of ${lastStep}`;
  byId("arrived").textContent = trace.steps[step];
  const verdicts = verdictsAt(step);
  byId("rejected").textContent = verdicts.length > 1 ? `${counted(verdicts.length, "row")} rejected or adjusted.` : verdicts[0]?.reason ?? "";
  markVerdicts();
  byId("chosen").hidden = !chosen;
  if (chosen) showChosen(chosen);
  listBehind(behind);
  const axis = scale();
  drawAxis(axis);
  for (const panel of panels) drawPanel(panel, behind.bars, axis);
}

// The foot of the page appears with a choice, and must not cover it.
function choose(chosen) {
  show({ chosen });
  const bar = document.querySelector(".bar.chosen");
  if (bar) window.scrollBy(0, Math.max(bar.getBoundingClientRect().bottom + LANE - byId("chosen").getBoundingClientRect().top, 0));
}

// Zooms about the chosen bar if it is in sight, or else about the middle.
function zoom(factor) {
  const [from, to] = view.range ?? wholeRange, bar = view.chosen?.bar;
  const middle = bar && (Math.max(bar.start, from) + Math.min(endAt(bar), to)) / 2;
  show({ range: rangeAround(bar && bar.start < to && endAt(bar) > from ? middle : (from + to) / 2, (to - from) * factor) });
}

function pan(direction) {
  const [from, to] = view.range ?? wholeRange;
  show({ range: rangeAround((from + to) / 2 + (direction * (to - from)) / 2, to - from) });
}

function clear() {
  const panel = panels.find((each) => each.operator === view.chosen?.operator);
  if (byId("chosen").contains(document.activeElement)) panel.lanes.focus({ preventScroll: true });
  show(view.chosen ? { chosen: null } : { range: null });
}

// Each button, with the keys that do the same.
const ACTIONS = {
  back: [[","], () => show({ step: view.step - 1 })],
  forward: [["."], () => show({ step: view.step + 1 })],
  previous: [["p"], () => visitNeighbour(-1)],
  next: [["n"], () => visitNeighbour(1)],
  closer: [["+", "="], () => zoom(1 / 2)],
  further: [["-"], () => zoom(2)],
  earlier: [["["], () => pan(-1)],
  later: [["]"], () => pan(1)],
  whole: [["0"], () => show({ range: null })],
  clear: [["Escape"], clear],
};

for (const [name, [keys, action]] of Object.entries(ACTIONS)) {
  byId(name).title = `${byId(name).ariaLabel ?? byId(name).textContent} (${keys[0]})`;
  byId(name).addEventListener("click", action);
}
document.addEventListener("keydown", (event) => {
  // Some keyboards type a bracket with AltGr, which counts as both Ctrl and Alt.
  if (event.metaKey || (event.ctrlKey && !event.altKey)) return;
  Object.values(ACTIONS).find(([keys]) => keys.includes(event.key))?.[1]();
});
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
    const [left, right] = edges(up), [from, to] = [left, right].map(scale().timeAt);
    axis.onpointermove = axis.onpointerup = null;
    show(right - left > 5 ? { range: rangeAround((from + to) / 2, to - from) } : {});
  };
});
byId("slider").max = lastStep;
byId("slider").addEventListener("input", (event) => show({ step: Number(event.target.value) }));
window.addEventListener("resize", () => show());
byId("plan").textContent = trace.plan;
byId("mode").textContent = trace.mode;
byId("notes").textContent = trace.notes.join(" ");
byId("failure").textContent = trace.failure ? `The query failed at the last step: ${trace.failure}` : "";
listVerdicts();
show();
