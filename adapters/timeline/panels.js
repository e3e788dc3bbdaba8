// A panel for each operator, whose bars are chosen by mouse or keyboard.

const LANE = 20, LETTER = 6.3, MOST_DRAWN = 1500, MOST_CAPTIONED = 40;

// As many whole fields as fit, since a number that is cut short reads as another.
function captionOf(operator, bar, letters) {
  const isTime = (value) => perMs && /^\d{4}-\d\d-\d\d[ T]\d\d:/.test(value);
  const fields = fieldsOf(operator, bar).filter(([, value]) => !isTime(value));
  // Until the first grouping, the columns that the query names tell most.
  if (!operator.isGrouped) fields.sort(([a], [b]) => trace.named.includes(b) - trace.named.includes(a));
  const parts = fields.map(([name, value]) => (operator.keys.includes(name) ? value : `${name}=${value}`));
  for (let count = parts.length; count > 0; count--) {
    const text = parts.slice(0, count).join(" ") + (count < parts.length ? " …" : "");
    if (text.length <= letters) return { text, isWhole: count === parts.length };
  }
  return { text: fields.length && fields[0][1].length <= letters ? fields[0][1] : "", isWhole: !fields.length };
}

// A caption that does not fit in its bar goes beside it, if the panel has room for that.
function placedCaption(operator, bar, left, width, room, mayGoBeside) {
  const inside = { ...captionOf(operator, bar, (width - 5) / LETTER), x: Math.max(left, 0) + 4, from: left, to: left + width };
  if (inside.isWhole || !mayGoBeside) return inside;
  const after = room - left - width, isAfter = after >= Math.min(left, 30 * LETTER);
  const { text } = captionOf(operator, bar, Math.min(((isAfter ? after : left) - 8) / LETTER, 44));
  const length = text.length * LETTER + 8;
  if (text.length <= inside.text.length) return inside;
  if (isAfter) return { text, x: left + width + 4, from: left, to: left + width + length, side: "beside" };
  return { text, x: left - 4, from: left - length, to: left + width, side: "beside before" };
}

function drawBar(panel, piece, mayGoBeside, { x, width: room }, laneEnds) {
  const { operator } = panel, left = x(piece.from), width = Math.max(x(piece.to) - left - 1, 5);
  const caption = placedCaption(operator, piece.bar, left, width, room, mayGoBeside);
  let lane = laneEnds.findIndex((end) => end <= caption.from + 0.5);
  if (lane < 0) lane = laneEnds.length;
  laneEnds[lane] = caption.to;

  const y = 5 + lane * LANE, isChosen = view.chosen?.bar === piece.bar;
  const group = add(panel.svg, "g", { class: `bar ${piece.classes.join(" ")}`, role: "button", tabindex: -1, "aria-pressed": isChosen });
  add(group, "title", {}, describe(operator, piece.bar, piece.to));
  add(group, "rect", { x: left, y, width, height: LANE - 5, rx: 3 });
  add(group, "text", { x: caption.x, y: y + 11, class: caption.side ?? "" }, caption.text);
  group.addEventListener("click", () => choose(isChosen ? null : { operator, bar: piece.bar }));
  group.addEventListener("focus", () => moveCursor(panel, group, piece.bar));
  return Object.assign(piece, { group, y });
}

function piecesOf(operator, behind) {
  return operator.bars.flatMap((bar) => {
    const end = endAt(bar), before = endAt(bar, view.step - 1), pieces = [];
    const marks = [behind.has(bar) && "behind", view.chosen?.bar === bar && "chosen"].filter(Boolean);
    if (end > bar.start) {
      const classes = [isFinal(operator, bar) ? "final" : "tentative", ...(end > before ? ["fresh"] : []), ...marks];
      pieces.push({ bar, from: bar.start, to: end, classes, rank: marks.length ? 2 : Number(end > before) });
    }
    if (end < before) pieces.push({ bar, from: end, to: before, classes: ["retracted"], rank: marks.length ? 2 : 1 });
    return pieces;
  });
}

// Of too many pieces: the marked ones, then those that have just changed, then the rest, each evenly thinned.
function thinned(pieces) {
  let kept = [];
  for (const rank of [2, 1, 0]) {
    const some = pieces.filter((piece) => piece.rank === rank), share = (MOST_DRAWN - kept.length) / some.length;
    kept = kept.concat(some.filter((_, place) => Math.floor((place + 1) * share) > Math.floor(place * share)));
  }
  return kept.sort((a, b) => a.from - b.from);
}

function drawPanel(panel, behind, axis) {
  const { operator, svg, lanes } = panel, { from, to, width, x } = axis, cti = valueAt(operator.ctis, view.step, -Infinity);
  const pieces = piecesOf(operator, behind).filter((piece) => piece.from < to && piece.to > from);
  const hadFocus = svg.contains(document.activeElement) || document.activeElement === lanes, laneEnds = [];
  svg.replaceChildren();
  if (!operator.isTable) add(svg, "rect", { class: "settled", width: Math.max(x(cti), 0), height: "100%" });
  const windows = operator.isWindow ? alive(operator.windows ?? operator) : [];
  const bounds = new Set(windows.flatMap((bar) => [x(bar.start), x(endAt(bar))].map(Math.round)));
  for (const at of bounds.size < width / 8 ? bounds : []) add(svg, "line", { class: "bound", x1: at, x2: at, y2: "100%" });
  add(svg, "line", { class: "cti", x1: x(cti), x2: x(cti), y2: "100%" });
  const own = view.chosen?.operator === operator ? ctiOf(operator, view.chosen.bar) : cti;
  if (own > cti) add(svg, "line", { class: "cti own", x1: x(own), x2: x(own), y2: "100%" });
  drawVerdictIn(panel, axis, laneEnds);
  panel.drawn = thinned(pieces).map((piece) => drawBar(panel, piece, pieces.length <= MOST_CAPTIONED, axis, laneEnds));
  svg.setAttribute("height", 6 + Math.max(laneEnds.length, operator.isTable ? 1 : 2) * LANE);

  const cursor = panel.drawn.find((piece) => piece.bar === panel.cursor), first = cursor ?? panel.drawn[0];
  first?.group.setAttribute("tabindex", 0);
  if (hadFocus) (cursor?.group ?? lanes).focus({ preventScroll: true });
  const marked = panel.drawn.find((piece) => piece.rank === 2);
  if (marked && (marked.y < lanes.scrollTop || marked.y + LANE > lanes.scrollTop + lanes.clientHeight)) lanes.scrollTop = marked.y - LANE;
  panel.status.textContent = statusOf(operator, cti, panel.drawn.length, pieces.length);
  panel.failure.textContent = operator.failure?.step <= view.step && !trace.failure ? `This part alone fails: ${operator.failure.text}` : "";
}

function statusOf(operator, cti, drawn, all) {
  const time = cti === -Infinity ? "no CTI yet" : `CTI ${cti === Infinity ? "at the end of time" : showTime(cti)}`;
  return [
    operator.isTable ? counted(all, "row") : time,
    operator.failure?.step <= view.step && `stopped at step ${operator.failure.step}`,
    operator.ownCtis.size && `each ${operator.keyColumn} has its own`,
    operator.isSampled && "only a sample is kept",
    drawn < all && `${drawn.toLocaleString("en")} of ${counted(all, "event")} drawn${operator.isTable ? "" : ", so zoom in"}`,
  ].filter(Boolean).join("; ");
}

// Tab stops at one bar in each panel, and the arrows move among the others.

function moveCursor(panel, group, bar) {
  panel.svg.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  group.setAttribute("tabindex", 0);
  panel.cursor = bar;
}

function onPanelKey({ drawn }, event) {
  const place = drawn.findIndex((piece) => piece.group === document.activeElement);
  const moves = { ArrowLeft: place - 1, ArrowUp: place - 1, ArrowRight: place + 1, ArrowDown: place + 1, Home: 0, End: drawn.length - 1 };
  if (event.key in moves) drawn[Math.max(moves[event.key], 0)]?.group.focus();
  else if (event.key === "Enter" || event.key === " ") drawn[place]?.group.dispatchEvent(new Event("click"));
  else return;
  event.preventDefault();
}

const panels = trace.operators.map((operator, number) => {
  const section = add(byId("operators"), "section"), inputs = [...new Set(operator.inputs.map((input) => input + 1))];
  const origin = inputs.some((input) => input !== number) ? ` ← ${inputs.join(", ")}` : "";
  const status = add(add(section, "h2", {}, `${number + 1}. ${operator.label}${origin} `), "small");
  const failure = add(section, "p", { class: "failure" });
  const lanes = add(section, "div", { class: "lanes", tabindex: -1, role: "group", "aria-label": operator.label });
  const panel = { operator, status, failure, lanes, svg: add(lanes, "svg"), drawn: [], cursor: null };
  lanes.addEventListener("keydown", (event) => onPanelKey(panel, event));
  return panel;
});
