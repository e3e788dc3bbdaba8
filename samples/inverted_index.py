"""An inverted index that is kept up to date as documents arrive, some of them out of order.

This is the workload of the FlameStream paper. A word's entry depends on the order of its documents, yet the
scan does not wait for order: it indexes each document at once, and replays a word when an earlier one turns
up. The replay ratio is the price: the changes that reach the final barrier for each that is valid.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

import temporal as tp
import udm
from temporal import col

Document = dict[str, Any]

LATENESS = 5
"""The clock is the document's number, so a document may be overtaken by this many."""
POSITIONS = pa.list_(pa.int64())


@udm.function(output=pa.list_(pa.struct({"word": pa.string(), "positions": POSITIONS})))
def occurrences(text: str) -> list[dict[str, Any]]:
    positions: dict[str, list[int]] = {}
    for position, word in enumerate(text.lower().split()):
        positions.setdefault(word, []).append(position)
    return [{"word": word, "positions": found} for word, found in positions.items()]


class PostingList(udm.Scan):
    """Yields a word's change log: what each document appends to its posting list, and in which slot.

    A posting names its document by the gap from the one before, as indexes do to compress well.
    """

    output = {"slot": int, "gap": int, "positions": POSITIONS}

    def create_state(self) -> tuple[int, int]:
        return 0, 0

    def step(self, state: tuple[int, int], payload: dict[str, Any]) -> tuple[tuple[int, int], list[dict[str, Any]]]:
        length, last_document = state
        document = payload["document"]
        posting = {"slot": length, "gap": document - last_document, "positions": payload["positions"]}
        return (length + 1, document), [posting]


CHANGE_LOG = (
    tp.points("documents", time="document", lateness=LATENESS, late="error")
    .select("document", found=tp.call(occurrences, "text"))
    .explode("found")
    .select("document", word=col("found")["word"], positions=col("found")["positions"])
    .group_by("word")
    .scan(PostingList)
)


def generate(count: int = 120, length: int = 40, seed: int = 2018) -> list[Document]:
    """Documents whose words follow Zipf's law, so that a few words are in nearly all of them."""
    syllables = [consonant + vowel for consonant in "bdklmnprst" for vowel in "aeiou"]
    words = [first + second for first in syllables for second in syllables]
    weights = 1 / np.arange(1, len(words) + 1)
    texts = np.random.default_rng(seed).choice(words, (count, length), p=weights / weights.sum())
    return [{"document": number, "text": " ".join(text)} for number, text in enumerate(texts)]


def delay_some(documents: Sequence[Document], share: float, seed: int = 1) -> list[Document]:
    random = np.random.default_rng(seed)
    delays = (random.random(len(documents)) < share) * random.uniform(1, LATENESS, len(documents))
    return [documents[index] for index in np.argsort(np.arange(len(documents)) + delays)]


def build_index(arrivals: Iterable[Document]) -> tuple[pa.Table, float]:
    """The change log, and the replay ratio."""
    engine = tp.Engine()
    query = engine.start(CHANGE_LOG, name="index")
    for document in arrivals:
        engine.push("documents", [document])
    engine.finish()
    return tp.history(query.read()), engine.stats()["queries"]["index"]["replay_ratio"]


def look_up(change_log: pa.Table, word: str) -> dict[int, list[int]]:
    """The word's positions, by document."""
    postings = [posting for posting in change_log.to_pylist() if posting["word"] == word]
    documents = np.cumsum([posting["gap"] for posting in postings]).tolist()
    return {document: posting["positions"] for document, posting in zip(documents, postings, strict=True)}


def main() -> None:
    documents = generate()
    print(f"Indexing {len(documents)} documents, one at a time\n\ndelayed  postings  replay ratio")
    for share in (0, 0.05, 0.5):
        change_log, replay_ratio = build_index(delay_some(documents, share))
        print(f"{share:7.0%}{len(change_log):10,}{replay_ratio:14.2f}")
    word = "bame"
    print(f"\nPositions of {word!r}, by document: {look_up(change_log, word)}")


if __name__ == "__main__":
    main()
