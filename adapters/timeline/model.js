"use strict";
// The recording, and what held after each step. Users' text reaches the page only through textContent.

const byId = (id) => document.getElementById(id);
const trace = JSON.parse(byId("trace").textContent);
const lastStep = trace.steps.length - 1;
const view = { step: lastStep, range: null, chosen: null };
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function add(parent, tag, attributes = {}, text = "") {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// The first of the numbers from `low` up to `high` that passes a test, which all later ones pass too. Else `high`.
function firstWhere(low, high, passes) {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

// Pairs of a step and a time are in order of their steps. A null time is the end of time.
function valueAt(pairs, step, otherwise) {
  const pair = pairs[firstWhere(0, pairs.length, (place) => pairs[place][0] > step) - 1];
  return pair ? pair[1] ?? Infinity : otherwise;
}
const endAt = (bar, step = view.step) => valueAt(bar.ends, step, bar.start);
const alive = (track) => track.bars.filter((bar) => endAt(bar) > bar.start);

// Under per_key=True, the CTI of a bar's own key may be ahead of the operator's.
function ctiOf(operator, bar, step = view.step) {
  const own = operator.ownCtis.get(bar.values[operator.columns.indexOf(operator.keyColumn)]) ?? [];
  return Math.max(valueAt(operator.ctis, step, -Infinity), valueAt(own, step, -Infinity));
}

function isFinal(operator, bar, step = view.step) {
  const cti = ctiOf(operator, bar, step);
  if (operator.revisions === "none" || cti === Infinity) return true;
  return (operator.revisions === "deletions" ? bar.start : endAt(bar, step)) < cti;
}

// The steps at which a bar is first given, and at which it is deleted or turns final, if it does.
function lifeOf(operator, bar) {
  const given = bar.ends[0][0], [last, end] = bar.ends.at(-1);
  if (end === bar.start) return { given, deleted: last };
  const final = firstWhere(last, lastStep + 1, (step) => isFinal(operator, bar, step));
  return final > lastStep ? { given } : { given, final };
}

// An operator shows its values first, and then the keys by which it or an earlier one groups.
trace.operators.forEach((operator, number) => {
  const keys = trace.operators.slice(0, operator.source ? 0 : number + 1).flatMap((each) => each.keys);
  const isKey = (place) => keys.includes(operator.columns[place]);
  operator.order = [...operator.columns.keys()].sort((a, b) => isKey(a) - isKey(b));
  operator.isGrouped = keys.length > 0;
  operator.ownCtis = new Map(operator.ownCtis);
});

const fieldsOf = (operator, bar) => operator.order.map((place) => [operator.columns[place], bar.values[place]]);

function describe(operator, bar, end = endAt(bar)) {
  const payload = fieldsOf(operator, bar).map(([name, value]) => `${name}=${value}`).join(", ");
  return operator.isTable ? payload : `[${showTime(bar.start)}, ${showTime(end)})  ${payload}`;
}
