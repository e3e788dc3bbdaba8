from collections import defaultdict

import pytest

import temporal as tp
from tests.samples.scripts import load_sample

SAMPLE = load_sample("inverted_index")
DOCUMENTS = SAMPLE["generate"](count=40, length=20)


def index_of(documents):
    index = defaultdict(lambda: defaultdict(list))
    for document in documents:
        for position, word in enumerate(document["text"].split()):
            index[word][document["document"]].append(position)
    return index


def assert_indexes_the_documents(change_log):
    expected = [
        (document, word, slot, document - previous, postings[document])
        for word, postings in index_of(DOCUMENTS).items()
        for slot, (previous, document) in enumerate(zip([0, *postings], postings, strict=False))
    ]
    rows = change_log.select(["_start", "word", "slot", "gap", "positions"]).to_pylist()
    assert sorted(tuple(row.values()) for row in rows) == sorted(expected)


def test_a_history_in_reverse_gives_the_index():
    assert_indexes_the_documents(tp.evaluate(SAMPLE["CHANGE_LOG"], DOCUMENTS[::-1]))


@pytest.mark.parametrize("share", [0, 0.5])
def test_disorder_costs_replays_and_changes_nothing(share):
    change_log, replay_ratio = SAMPLE["build_index"](SAMPLE["delay_some"](DOCUMENTS, share))
    assert_indexes_the_documents(change_log)
    assert replay_ratio > 1 if share else replay_ratio == 1


def test_the_replay_ratio_counts_a_correction_as_two_more_changes():
    _, replay_ratio = SAMPLE["build_index"]([{"document": 2, "text": "a b"}, {"document": 1, "text": "a c"}])
    assert replay_ratio == (4 + 2) / 4


def test_it_prints_the_ratios_and_a_posting_list(capsys):
    SAMPLE["main"]()
    printed, index = capsys.readouterr().out, index_of(SAMPLE["generate"]())
    assert printed.splitlines()[3].split() == ["0%", f"{sum(map(len, index.values())):,}", "1.00"]
    assert f"'bame', by document: {dict(index['bame'])}" in printed
