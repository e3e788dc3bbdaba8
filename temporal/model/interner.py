"""A compiled hash table that gives dense, reusable ids to triples of integers."""

import numpy as np

from temporal.model.compiled import (
    NO_INTS,
    Ints,
    IntTable,
    MutableInts,
    MutableIntTable,
    grown,
    helper,
    kernel,
)

ABSENT = -1
_BUCKETS_PER_ID = 4
_WORTH_NUMBERING = 4096


class Interner:
    """Open addressing with linear probing. A word that is left out counts as zero."""

    def __init__(self, capacity: int = 16) -> None:
        self.words = np.empty((0, 3), np.int64)
        """The triple behind each id in use."""
        self.capacity = 0
        """Every id is below this."""
        self._buckets = NO_INTS
        self._free = NO_INTS  # a stack, of which the first `capacity - len(self)` are unused ids
        self._count = 0
        self._grow(1 << max(capacity - 1, 1).bit_length())

    def __len__(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        return self.words.nbytes + self._buckets.nbytes + self._free.nbytes

    def ids(self) -> Ints:
        is_used = np.ones(self.capacity, np.bool_)
        is_used[self._free[: self.capacity - self._count]] = False
        return is_used.nonzero()[0]

    def intern(self, first: Ints, second: Ints = NO_INTS, third: Ints = NO_INTS) -> tuple[Ints, Ints]:
        """Returns each row's id, and the rows that brought a new one."""
        # Small keys, and the slices of one batch, span so few values that each need be hashed only once.
        numbers, size = _number_densely(first, second, third) if len(first) >= _WORTH_NUMBERING else (first, 0)
        if not size:
            return self._assign(first, second, third)
        table = _first_rows(numbers, size)
        occurs = table != ABSENT
        rows = table[occurs]
        table[occurs], new = self._assign(*(words[rows] if len(words) else words for words in (first, second, third)))
        translate(numbers, table)
        return numbers, rows[new]

    def _assign(self, first: Ints, second: Ints, third: Ints) -> tuple[Ints, Ints]:
        ids, new_rows = np.empty(len(first), np.int64), np.empty(len(first), np.int64)
        done, before = 0, self._count
        while True:
            unused = self._free[: self.capacity - self._count]
            found = new_rows[self._count - before :]
            done, added = _intern(self._buckets, self.words, unused, first, second, third, done, ids, found)
            self._count += added
            if done == len(first):
                return ids, new_rows[: self._count - before]
            self._grow(2 * self.capacity)

    def triples(self, ids: Ints) -> tuple[Ints, Ints, Ints]:
        return _triples(self.words, ids)

    def release(self, ids: Ints) -> None:
        """Frees distinct ids for reuse."""
        _release(self._buckets, self.words, ids)
        unused = self.capacity - self._count
        self._free[unused : unused + len(ids)] = ids[::-1]
        self._count -= len(ids)

    @classmethod
    def holding(cls, ids: Ints, first: Ints, second: Ints = NO_INTS, third: Ints = NO_INTS) -> "Interner":
        """A table in which distinct triples have the given ids, as they had when they were saved."""
        table = cls(int(ids.max(initial=0)) + 1)
        table._free = np.concatenate([np.setdiff1d(table._free, ids)[::-1], ids[::-1]])
        table._assign(first, second, third)
        return table

    def _grow(self, capacity: int) -> None:
        used = self.capacity
        assert self._count == used, "only a full table grows"
        self.words, self.capacity = grown(self.words, capacity, 0), capacity
        self._free = np.arange(capacity - 1, -1, -1)
        self._buckets = np.full(_BUCKETS_PER_ID * capacity, ABSENT, np.int64)
        if used:
            self._count = 0
            self._assign(*self.triples(np.arange(used)))


def pair_up(left: tuple[Ints, ...], right: tuple[Ints, ...]) -> Ints:
    """For each left row, an equal right row that no other left row has, or `ABSENT`."""
    return _pair(*three_words(left), *three_words(right), True)


def find_among(left: tuple[Ints, ...], right: tuple[Ints, ...]) -> Ints:
    """For each left row, the first equal right row, or `ABSENT`."""
    return _pair(*three_words(left), *three_words(right), False)


def three_words(words: tuple[Ints, ...]) -> tuple[Ints, Ints, Ints]:
    """Pads with empty arrays, which stand for zeros."""
    first, second, third, *_ = *words, NO_INTS, NO_INTS
    return first, second, third


def occurrences(ids: Ints) -> Ints:
    """How many earlier rows have the same id."""
    return _count_earlier(ids, int(ids.max(initial=0)) + 1)


class Grouping:
    """Groups ids below a bound, at a cost that does not depend on the bound."""

    def __init__(self) -> None:
        self._places = NO_INTS

    def of(self, ids: Ints, bound: int) -> tuple[Ints, Ints]:
        """The distinct ids, and each row's place among them."""
        self._places = grown(self._places, bound, -1)
        return _groups(self._places, ids)

    def earliest(self, ids: Ints, times: Ints, bound: int) -> tuple[Ints, Ints]:
        """The distinct ids, and the least time of each."""
        self._places = grown(self._places, bound, -1)
        return _earliest(self._places, ids, times)


@kernel
def _groups(places: MutableInts, ids: Ints) -> tuple[Ints, Ints]:
    """`places` is all -1 before and after."""
    distinct, group, count = np.empty(min(len(ids), len(places)), np.int64), np.empty_like(ids), 0
    for row in range(len(ids)):
        key = np.uint64(ids[row])
        if places[key] < 0:
            places[key], distinct[count] = count, key
            count += 1
        group[row] = places[key]
    for place in range(count):
        places[distinct[place]] = -1
    return distinct[:count], group


@kernel
def _earliest(places: MutableInts, ids: Ints, times: Ints) -> tuple[Ints, Ints]:
    found, count = np.empty((2, min(len(ids), len(places))), np.int64), 0
    for row in range(len(ids)):
        key = np.uint64(ids[row])
        if places[key] < 0:
            places[key], found[0, count], found[1, count] = count, key, times[row]
            count += 1
        found[1, np.uint64(places[key])] = min(found[1, np.uint64(places[key])], times[row])
    for place in range(count):
        places[found[0, place]] = -1
    return found[0, :count], found[1, :count]


@helper
def words_at(first: Ints, second: Ints, third: Ints, row: int) -> tuple[int, int, int]:
    at = np.uint64(row)
    return first[at], second[at] if len(second) else 0, third[at] if len(third) else 0


@helper
def home_bucket(a: int, b: int, c: int, size: int) -> int:
    x = np.uint64(a) + np.uint64(b) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(c) * np.uint64(0x94D049BB133111EB)
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(((x >> np.uint64(32)) * np.uint64(size)) >> np.uint64(32))  # type: ignore[return-value]


@helper
def _probe(buckets: Ints, words: IntTable, a: int, b: int, c: int) -> int:
    """The bucket that holds the triple, or the empty one where it belongs."""
    at = home_bucket(a, b, c, len(buckets))
    while buckets[np.uint64(at)] != ABSENT:
        held = np.uint64(buckets[np.uint64(at)])
        if ((words[held, 0] ^ a) | (words[held, 1] ^ b) | (words[held, 2] ^ c)) == 0:
            break
        at = (at + 1) & (len(buckets) - 1)
    return at


@kernel
def _number_densely(first: Ints, second: Ints, third: Ints) -> tuple[Ints, int]:
    """If the words span few values: a small number for each row's triple, and how many there can be."""
    numbers, size = np.empty_like(first), 1
    for words in (first, second, third):
        least, most = words[0] if len(words) else 0, words[0] if len(words) else 0
        for row in range(len(words)):
            least, most = min(least, words[row]), max(most, words[row])
        if size * (float(np.uint64(most) - np.uint64(least)) + 1.0) > len(first) // 2:
            return numbers, 0
        if size == 1:
            for row in range(len(words)):
                numbers[row] = words[row] - least
        else:
            for row in range(len(words)):
                numbers[row] += (words[row] - least) * size
        size *= most - least + 1
    return numbers, size


@kernel
def _first_rows(numbers: Ints, size: int) -> Ints:
    """For each number, the first row that has it, or `ABSENT`."""
    rows = np.full(size, ABSENT)
    for row in range(len(numbers) - 1, -1, -1):
        rows[np.uint64(numbers[np.uint64(row)])] = row
    return rows


@kernel
def translate(numbers: MutableInts, table: Ints) -> None:
    """Replaces each number by its entry in the table."""
    for row in range(len(numbers)):
        numbers[row] = table[np.uint64(numbers[row])]


@kernel
def _intern(
    buckets: MutableInts,
    words: MutableIntTable,
    unused: Ints,
    first: Ints,
    second: Ints,
    third: Ints,
    done: int,
    ids: MutableInts,
    new_rows: MutableInts,
) -> tuple[int, int]:
    added = 0
    for row in range(max(done, 0), len(first)):
        a, b, c = words_at(first, second, third, row)
        at = np.uint64(_probe(buckets, words, a, b, c))
        if buckets[at] == ABSENT:
            if added == len(unused):
                return row, added
            new = unused[len(unused) - 1 - added]
            buckets[at], words[new, 0], words[new, 1], words[new, 2] = new, a, b, c
            new_rows[added] = row
            added += 1
        ids[row] = buckets[at]
    return len(first), added


@kernel
def _triples(words: IntTable, ids: Ints) -> tuple[Ints, Ints, Ints]:
    first, second, third = np.empty_like(ids), np.empty_like(ids), np.empty_like(ids)
    for row in range(len(ids)):
        held = np.uint64(ids[row])
        first[row], second[row], third[row] = words[held, 0], words[held, 1], words[held, 2]
    return first, second, third


@kernel
def _release(buckets: MutableInts, words: IntTable, ids: Ints) -> None:
    mask = len(buckets) - 1
    for gone in ids:
        hole = _probe(buckets, words, words[gone, 0], words[gone, 1], words[gone, 2])
        at = (hole + 1) & mask
        # Later entries of the run move up, so that no probe stops early at the hole.
        while buckets[at] != ABSENT:
            held = buckets[at]
            home = home_bucket(words[held, 0], words[held, 1], words[held, 2], len(buckets))
            if (at - home) & mask >= (at - hole) & mask:
                buckets[hole] = held
                hole = at
            at = (at + 1) & mask
        buckets[hole] = ABSENT


@kernel
def _pair(left_a: Ints, left_b: Ints, left_c: Ints, right_a: Ints, right_b: Ints, right_c: Ints, claims: bool) -> Ints:
    """Right rows wait in hash chains, earliest first. `links` has each one's successor, and then the heads."""
    rows, buckets = len(right_a), 2 * len(right_a) + 1
    links, partners = np.full(rows + buckets, ABSENT), np.empty_like(left_a)
    for row in range(rows - 1 if len(left_a) else -1, -1, -1):
        a, b, c = words_at(right_a, right_b, right_c, row)
        head = np.uint64(rows + home_bucket(a, b, c, buckets))
        links[np.uint64(row)], links[head] = links[head], row
    for row in range(len(left_a)):
        a, b, c = words = words_at(left_a, left_b, left_c, row)
        link = rows + home_bucket(a, b, c, buckets)
        found = links[np.uint64(link)]
        while found != ABSENT and words_at(right_a, right_b, right_c, found) != words:
            link, found = found, links[np.uint64(found)]
        if claims and found != ABSENT:
            links[np.uint64(link)] = links[np.uint64(found)]
        partners[row] = found
    return partners


@kernel
def _count_earlier(ids: Ints, size: int) -> Ints:
    seen, earlier = np.zeros(size, np.int64), np.empty(len(ids), np.int64)
    for row in range(len(ids)):
        earlier[row] = seen[ids[row]]
        seen[ids[row]] += 1
    return earlier
