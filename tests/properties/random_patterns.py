"""Random patterns over the variables A, B and C, and what Python's `re` makes of them on streams of letters."""

import re
from functools import reduce
from itertools import permutations
from typing import NamedTuple

import numpy as np

# The classes overlap, so that preference order decides what is bound.
LETTERS = {"A": "pq", "B": "qr", "C": "prs"}
# Backtracking takes exponential time, so a nested pattern is tried only on windows of at most this many events.
LONGEST = 8
MOST_WAYS = 600
BOUNDED = {"?": (0, 1), "{2}": (2, 2), "{,2}": (0, 2), "{1,2}": (1, 2), "{2,3}": (2, 3)}
UNBOUNDED = {"*": (0, LONGEST), "+": (1, LONGEST), "{2,}": (2, LONGEST)}
NO_EVENT, ONE_EVENT = np.eye(LONGEST + 1)[:2]


class Piece(NamedTuple):
    text: str
    # The same as a regular expression, with the variables left in and the absences left out.
    regex: str
    # In how many ways it can bind each number of events, from none to `LONGEST`.
    ways: np.ndarray
    needs_brackets: bool = False


def nested_pattern(chance, absences=""):
    while True:
        items = [_nested(chance, 2, absences) for _ in range(chance.choice([1, 2, 2, 3]))]
        pattern = _sequence(chance, items, absences)
        if pattern.ways[:5].any() and 1 < pattern.ways.sum() <= MOST_WAYS:
            return pattern


def flat_pattern(chance, absences=""):
    """It suits windows of any length: at most two quantifiers are unbounded, and those repeat no choice."""
    items = []
    for place in range(chance.choice([2, 2, 3])):
        pair = [_variable(chance), _variable(chance)]
        options = [pair[0], pair[0], _repeat(chance, pair[0], BOUNDED), _choice(pair), _permute(pair)]
        if place < 2:
            options += [_repeat(chance, body, UNBOUNDED) for body in (*pair, _sequence(chance, pair, absences))]
        items.append(chance.choice(options))
    chance.shuffle(items)
    pattern = _sequence(chance, items, absences)
    # One that needs many events would seldom match.
    return pattern if pattern.ways[:4].any() else flat_pattern(chance, absences)


def letter_rows(chance, streams=12):
    """A key for each stream, and a tick for each of its letters."""
    return [
        {"t": time, "k": key, "letter": chance.choice("ppqqrrs")}
        for key in range(streams)
        for time in range(chance.randint(1, LONGEST))
    ]


def letter_query(api, pattern, consume):
    """Its measures are the time of the last event bound to each variable. `api` is the engine or the oracle."""
    variables = sorted(set(re.findall("[ABC]", pattern.regex)))
    return (
        api.points("a", time="t", schema={"t": int, "k": int, "letter": str})
        .group_by("k")
        .match(
            pattern.text,
            define={name: api.col("letter").is_in(list(LETTERS[name])) for name in variables},
            measures={name: api.ref(name, "t") for name in variables},
            contiguity="strict",
            consume=consume,
        )
    )


def found_by_re(rows, pattern, consume):
    """What `letter_query` must give, as sorted tuples of start, end, key and measures."""
    variables = re.findall("[ABC]", pattern.regex)
    classes = re.sub("[ABC]", lambda name: f"([{LETTERS[name[0]]}])", pattern.regex)
    # The look-behind makes `re` backtrack out of an empty match.
    regex = re.compile(f"(?:{classes})(?<=.)")
    results = []
    for key in {row["k"] for row in rows}:
        letters, start = "".join(row["letter"] for row in rows if row["k"] == key), 0
        while start < len(letters):
            if found := regex.match(letters[start:]):
                bound = sorted((found.start(group), name) for group, name in enumerate(variables, 1))
                last = {name: start + place if place >= 0 else None for place, name in bound}
                results.append((start, start + found.end(), key, *(last[name] for name in sorted(last))))
            start += found.end() if found and consume == "all" else 1
    return sorted(results)


def _nested(chance, depth, absences):
    if depth == 0 or chance.random() < 0.3:
        piece = _variable(chance)
    else:
        items = [_nested(chance, depth - 1, absences), _nested(chance, chance.randrange(depth), absences)]
        trio = [_variable(chance) for _ in range(3)]
        shapes = [_sequence(chance, items, absences), _choice(items)] * 3 + [_permute(items), _permute(trio)]
        piece = chance.choice(shapes)
    return _repeat(chance, piece, BOUNDED | UNBOUNDED) if chance.random() < 0.45 else piece


def _variable(chance):
    name = chance.choice("ABC")
    return Piece(name, name, ONE_EVENT)


def _sequence(chance, items, absences):
    texts, ways = [], NO_EVENT
    for item in items:
        texts.append(f"({item.text})" if "|" in item.text and item.needs_brackets else item.text)
        ways = _followed(ways, item.ways)
        # An absence comes only after something that must bind an event, so it is never first.
        if absences and not ways[0] and chance.random() < 0.25:
            texts.append(f"!{chance.choice(absences)}")
    return Piece(" ".join(texts), "".join(f"(?:{item.regex})" for item in items), ways, needs_brackets=True)


def _choice(items):
    text, regex = " | ".join(item.text for item in items), "|".join(item.regex for item in items)
    return Piece(text, regex, sum(item.ways for item in items), needs_brackets=True)


def _permute(items):
    orders = ["".join(f"(?:{item.regex})" for item in order) for order in permutations(items)]
    ways = len(orders) * _followed(*(item.ways for item in items))
    return Piece(f"PERMUTE({', '.join(item.text for item in items)})", "|".join(orders), ways)


def _repeat(chance, body, quantifiers):
    quantifier, (least, most) = chance.choice(list(quantifiers.items()))
    quantifier += chance.choice(["", "", "?"])
    # The optional rounds end by choice, or with one that binds nothing.
    empty, optional = body.ways[0] * NO_EVENT, NO_EVENT
    for _ in range(most - least):
        optional = NO_EVENT + empty + _followed(body.ways - empty, optional)
    text = f"({body.text})" if body.needs_brackets else body.text
    ways = _followed(*[body.ways] * least, optional)
    return Piece(text + quantifier, f"(?:{body.regex}){quantifier}", ways, needs_brackets=True)


def _followed(*ways):
    return reduce(np.convolve, ways)[: LONGEST + 1]
