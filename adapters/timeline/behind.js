// The events behind a result, by the lineage that was recorded. lineage.py describes its form.

const LEFT_OUT = 0;

// Sets of tags are bit masks, which are worked out when one of an operator's is first needed.
function maskOf(lineage, number) {
  if (!lineage.masks) {
    lineage.masks = [];
    for (const [base, ...tags] of lineage.sets) {
      lineage.masks.push(tags.reduce((mask, tag) => mask ^ (1n << BigInt(tag)), lineage.masks[base] ?? 0n));
    }
  }
  return lineage.masks[number];
}

// Adds to `found` the tags of one input that are directly behind these.
function addCauses(lineage, tags, port, step, found) {
  let mask = 0n;
  for (const [input, given, since, until] of [...tags].flatMap((tag) => lineage.causes[tag] ?? [])) {
    if (input !== port || step < since || step >= (until ?? Infinity)) continue;
    if (given < 0) mask |= maskOf(lineage, ~given);
    else found.add(given);
  }
  [...mask.toString(2)].reverse().forEach((bit, tag) => bit === "1" && found.add(tag));
}

// The bars behind a bar of the `chosen` operator, if any, back to the sources. `isWhole` unless some are not shown.
function barsBehind(chosen, bar, step) {
  const tagOf = (operator, place) => {
    const each = operator.bars[place];
    return endAt(each, step) > each.start ? valueAt(operator.lineage.tags[place], step) : undefined;
  };
  const isAlive = chosen && endAt(bar, step) > bar.start, tag = isAlive && tagOf(chosen, chosen.bars.indexOf(bar));
  const tags = trace.operators.map((operator) => new Set(operator === chosen && tag ? [tag] : []));
  const byOperator = new Map();
  let isWhole = true;
  for (const [number, operator] of [...trace.operators.entries()].reverse()) {
    const own = tags[number];
    operator.inputs.forEach((input, port) => addCauses(operator.lineage, own, port, step, tags[input]));
    if (operator === chosen || !own.size) continue;
    const bars = operator.bars.filter((_, place) => own.has(tagOf(operator, place)));
    if (bars.length) byOperator.set(operator, bars.sort((a, b) => a.start - b.start));
    isWhole &&= operator.source === null ? !own.has(LEFT_OUT) : bars.length === own.size;
  }
  return { bars: new Set([...byOperator.values()].flat()), byOperator, isWhole, isUnknown: isAlive && !tag };
}

// Counts the sources' events, and while the list is open fills it with each operator's, sources first.
function listBehind({ byOperator, isWhole, isUnknown }) {
  const details = byId("behind"), [summary, list] = details.children;
  const groups = trace.operators.filter((operator) => byOperator.has(operator));
  const sources = groups.filter((operator) => operator.source !== null);
  const sizeOf = (operator) => counted(byOperator.get(operator).length, operator.isTable ? "row" : "event");
  const counts = sources.map((operator) => `${sizeOf(operator)} of ${operator.source}`);
  if (!isWhole) counts.push(`${counts.length ? "others" : "events"} that this trace does not show`);
  const [silent] = trace.silentSources;
  if (isUnknown && silent) counts.push(`unknown, since the trace ends before ${silent} has had a row`);
  else if (isUnknown) counts.push("unknown, since a module gave other results when it was run again");
  summary.textContent = `Behind it: ${new Intl.ListFormat("en").format(counts)}.`;
  details.hidden = !counts.length;
  list.replaceChildren();
  for (const operator of new Set(details.open ? [...sources, ...groups] : [])) {
    add(list, "dt", {}, `${trace.operators.indexOf(operator) + 1}. ${operator.label}: ${sizeOf(operator)}`);
    for (const bar of byOperator.get(operator)) add(list, "dd", {}, describe(operator, bar));
  }
}

byId("behind").addEventListener("toggle", () => show());
