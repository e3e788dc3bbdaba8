"""64-bit fingerprints of rows, by which a retraction finds its event.

Equal rows have equal fingerprints: NaN equals NaN, and -0.0 equals 0.0. Snapshots hold fingerprints, so
this function is part of their format.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from temporal.model.columns import has_codes, order_codes, raw_values, validity
from temporal.model.compiled import Bytes, Ints, IntTable, MutableInts, helper, kernel
from temporal.model.errors import QueryError

_NULL = 0x5BD1E9955BD1E995


def fingerprint(columns: Iterable[pa.Array], count: int, seed: int = 1) -> Ints:
    state = np.full(count, seed, np.int64)
    for column in columns:
        words = _words(column, seed)
        if column.null_count:
            valid = validity(column)
            words = np.where(valid, words, 0)
            state[~valid] ^= _NULL
        _absorb(state, words)
    return state


def mixed(first: Ints, *others: Ints) -> Ints:
    """A fingerprint of rows of integers."""
    state = np.ones(len(first), np.int64)
    for words in (first, *others):
        _absorb(state, words)
    return state


def text_identities(column: pa.Array) -> IntTable:
    """Three words for each text or binary value: its own bytes up to 23 of them, else 128 hashed bits."""
    words = _pack(*_bytes_of(column))
    if column.null_count:
        words[:, ~validity(column)] = -1
    return words


def _words(column: pa.Array, seed: int) -> Ints:
    kind, count = column.type, len(column)
    if has_codes(kind):
        return order_codes(column)
    if pa.types.is_null(kind):
        return np.zeros(count, np.int64)
    if pa.types.is_struct(kind):
        return fingerprint(column.flatten(), count, seed)
    if pa.types.is_list(kind) or pa.types.is_map(kind):
        bounds = raw_values(column, np.int32, extra=1).astype(np.int64)
        items = column.values[bounds[0] : bounds[-1]]
        return _hash_lists(bounds - bounds[0], fingerprint([items], len(items), seed), seed)
    return _hash_values(*_bytes_of(column), seed)


def _bytes_of(column: pa.Array) -> tuple[Ints, Bytes]:
    kind = column.type
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        data = np.frombuffer(column.buffers()[2] or b"", np.uint8)
        return raw_values(column, np.int32, extra=1).astype(np.int64), data
    if pa.types.is_nested(kind):
        raise QueryError(f"Values of type {kind} cannot be compared. Drop the column, or cast it.")
    return np.arange(len(column) + 1) * kind.byte_width, raw_values(column, np.uint8, width=kind.byte_width)


@helper
def mix(state: int, word: int) -> int:
    """SplitMix64's step, in unsigned arithmetic because signed overflow is undefined in a kernel."""
    x = np.uint64(state) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(word)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(x ^ (x >> np.uint64(31)))  # type: ignore[return-value]


@helper
def _eight_bytes(data: Bytes, first: int) -> np.uint64:
    """The compiler makes one load of this."""
    word = np.uint64(0)
    for place in range(8):
        word |= np.uint64(data[np.uint64(first) + np.uint64(place)]) << np.uint64(8 * place)
    return word


@helper
def word_at(data: Bytes, first: int, stop: int) -> int:
    """Up to eight bytes, in little-endian order."""
    if first + 8 <= len(data):
        beyond = np.uint64(4 * min(max(first + 8 - stop, 0), 8))  # in two shifts, since one of 64 is undefined
        return np.int64(_eight_bytes(data, first) & (~np.uint64(0) >> beyond >> beyond))  # type: ignore[return-value]
    word = 0
    for at in range(first, min(first + 8, stop)):
        word |= np.int64(data[np.uint64(at)]) << (8 * (at - first))  # type: ignore[assignment]
    return word


@helper
def _hash_bytes(data: Bytes, first: int, stop: int, seed: int) -> int:
    state = mix(seed, stop - first)
    for at in range(first, stop, 8):
        state = mix(state, word_at(data, at, stop))
    return state


@kernel
def _absorb(state: MutableInts, words: Ints) -> None:
    for row in range(len(state)):
        state[row] = mix(state[row], words[row])


@kernel
def _hash_values(bounds: Ints, data: Bytes, seed: int) -> Ints:
    hashes = np.empty(len(bounds) - 1, np.int64)
    for row in range(len(hashes)):
        hashes[row] = _hash_bytes(data, bounds[row], bounds[row + 1], seed)
    return hashes


@kernel
def _hash_lists(bounds: Ints, items: Ints, seed: int) -> Ints:
    hashes = np.empty(len(bounds) - 1, np.int64)
    for row in range(len(hashes)):
        state = mix(seed, bounds[row + 1] - bounds[row])
        for at in range(bounds[row], bounds[row + 1]):
            state = mix(state, items[at])
        hashes[row] = state
    return hashes


@kernel
def _pack(bounds: Ints, data: Bytes) -> IntTable:
    words = np.empty((3, len(bounds) - 1), np.int64)
    for row in range(len(bounds) - 1):
        first, stop = bounds[row], bounds[row + 1]
        if stop - first < 24:
            words[0, row] = word_at(data, first, stop)
            words[1, row] = word_at(data, first + 8, stop)
            words[2, row] = word_at(data, first + 16, stop) | (stop - first) << 56
        else:
            words[0, row] = _hash_bytes(data, first, stop, 1)
            words[1, row] = _hash_bytes(data, first, stop, 2)
            words[2, row] = 24 << 56
    return words
