// The rows that a source rejected or adjusted: their count, their list, and their marks on the slider.

const verdictsAt = (step) => trace.verdicts.filter((each) => each.step === step);

// Goes to the row's step, and zooms so that the gap between the row and the CTI can be seen.
function visit(verdict) {
  const source = trace.operators.find((operator) => operator.source === verdict.source);
  const gap = valueAt(source.ctis, verdict.step, -Infinity) - verdict.time, [from, to] = view.range ?? wholeRange;
  const isHardToSee = verdict.time < from || verdict.time + gap > to || gap < (to - from) / 30;
  const zooms = verdict.time !== null && gap > 0 && gap < Infinity && isHardToSee;
  show({ step: verdict.step, ...(zooms && { range: rangeAround(verdict.time + gap / 2, Math.max(4 * gap, 2000 * perMs)) }) });
}

// In its source's panel, at its own step, a rejected row lies where it would have been.
function drawVerdictIn({ operator, svg }, { x, width }, laneEnds) {
  const verdict = verdictsAt(view.step).find((each) => each.source === operator.source && each.time !== null);
  if (!verdict) return;
  const at = Math.min(Math.max(x(verdict.time), 6), width - 6), isLeft = at > width / 2;
  const group = add(svg, "g", { class: `verdict ${verdict.kind}` });
  add(group, "circle", { cx: at, cy: 12, r: 5 });
  const words = `row ${verdict.number.toLocaleString("en")}: ${verdict.kind}`;
  add(group, "text", { x: at + (isLeft ? -9 : 9), y: 16, class: isLeft ? "before" : "" }, words);
  laneEnds.push(Infinity);
}

function listVerdicts() {
  const { late, invalid, adjusted } = trace.counts;
  const causes = [late && `${late.toLocaleString("en")} late`, invalid && `${invalid.toLocaleString("en")} invalid`];
  const rejected = late + invalid && `${counted(late + invalid, "rejected row")} (${causes.filter(Boolean).join(", ")})`;
  byId("count").textContent = [rejected, adjusted && counted(adjusted, "adjusted row")].filter(Boolean).join(" and ");
  for (const name of ["verdicts", "previous", "next"]) byId(name).hidden = !trace.verdicts.length;
  for (const [place, verdict] of trace.verdicts.entries()) {
    // One stop for Tab, however long the list is.
    const entry = add(add(byId("list"), "li"), "button", { class: verdict.kind, tabindex: place ? -1 : 0 });
    add(entry, "b", {}, `${verdict.source}, row ${verdict.number.toLocaleString("en")}. `);
    add(entry, "span", {}, verdict.reason);
    add(entry, "code", {}, verdict.row);
    const mark = add(byId("marks"), "span", { class: verdict.kind, title: verdict.reason });
    mark.style.left = `${(100 * verdict.step) / lastStep}%`;
    for (const each of [entry, mark]) each.addEventListener("click", () => visit(verdict));
  }
  byId("list").addEventListener("keydown", (event) => {
    const item = event.target.closest("li");
    const next = { ArrowDown: item?.nextSibling, ArrowUp: item?.previousSibling }[event.key];
    if (!next) return;
    next.firstChild.focus();
    event.preventDefault();
  });
}

// The entry of this step shows its whole row, and is scrolled into the list's sight.
function markVerdicts() {
  const list = byId("list"), place = trace.verdicts.findIndex((each) => each.step === view.step);
  const entry = list.children[place], earlier = list.querySelector("[aria-current]");
  if (entry === earlier) return;
  earlier?.removeAttribute("aria-current");
  entry?.setAttribute("aria-current", "step");
  if (entry) list.scrollTop = entry.offsetTop;
}

function visitNeighbour(direction) {
  const beyond = trace.verdicts.filter((each) => (each.step - view.step) * direction > 0);
  const verdict = (beyond.length ? beyond : trace.verdicts).at(direction > 0 ? 0 : -1);
  if (verdict) visit(verdict);
}
