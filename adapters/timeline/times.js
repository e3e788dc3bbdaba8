// Times as text, the marks of the axis, and the range that the page can show.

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
  for (const bar of trace.operators.flatMap((operator) => (operator.isTable ? [] : operator.bars))) {
    from = Math.min(from, bar.start);
    to = bar.ends.reduce((latest, [, end]) => Math.max(latest, end ?? bar.start + 1), to);
  }
  for (const { time } of trace.verdicts) if (time !== null && time < from) from = time;
  from = Math.max(from, trace.range[0] ?? -Infinity);
  to = Math.min(Math.max(to, from + 1) + (to - from) / 25, trace.range[1] ?? Infinity);
  return from < to && Number.isFinite(to - from) ? [from, to] : [0, 1];
})();

// The nearest range of this length that lies within the whole, or null for the whole.
function rangeAround(middle, length) {
  const [from, to] = wholeRange, half = Math.max(length, 2) / 2;
  if (2 * half >= to - from) return null;
  const centre = Math.min(Math.max(middle, from + half), to - half);
  return [centre - half, centre + half];
}

function scale() {
  const MARGIN = 14, [from, to] = view.range ?? wholeRange, width = byId("axis").clientWidth, inner = width - 2 * MARGIN;
  const x = (time) => Math.min(Math.max(MARGIN + ((time - from) / (to - from)) * inner, -5), width + 5);
  return { from, to, width, x, timeAt: (pixel) => from + ((pixel - MARGIN) / inner) * (to - from) };
}

function drawAxis({ from, to, width, x }) {
  const axis = byId("axis");
  axis.replaceChildren();
  let lastDay = "";
  for (const time of axisTicks([from, to], width / (perMs ? 100 : 40 + 7 * showTime(to).length))) {
    const [day, clock] = perMs ? showTime(time).split(" ") : ["", showTime(time)];
    add(axis, "line", { x1: x(time), x2: x(time), y1: 16, y2: 34 });
    add(axis, "text", { x: x(time) + 3, y: 28 }, clock);
    if (day !== lastDay) add(axis, "text", { x: x(time) + 3, y: 14 }, (lastDay = day));
  }
}
