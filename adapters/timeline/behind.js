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
