"""What a trace says of itself, on the page and in the terminal."""

from collections import Counter

from temporal.hosting import tracing
from temporal.hosting.tracing import count_of_rows


def mode_of(replay: tracing.Replay, emit: str) -> str:
    if replay.is_live:
        return f"A live feed with {emit} output: rows come in their order, and may be late."
    return "A whole history: no row is late, and windows come at its end. --live or live=True takes it as a feed."


def notes_on(replay: tracing.Replay, *, has_results: bool) -> list[str]:
    rows, excerpt, notes = replay.rows, replay.log.excerpt, []
    counted = f"{count_of_rows(rows['read'])} read, {_tally(replay.counts)}"
    notes.append(f"{counted}, up to the failure." if replay.error else f"{counted}.")
    if (narrowing := _narrowing(excerpt)) and rows["chosen"]:
        share = f" ({_tally(replay.chosen_counts)})" if replay.counts.total() else ""
        chosen = count_of_rows(rows["chosen"])
        notes.append(f"The query is fed them all. The page is narrowed to {narrowing}: {chosen}{share}.")
        notes += [] if has_results or replay.error else ["No result matches that."]
    elif narrowing:
        notes.append(f"No row matches {narrowing}{', though some results do' * has_results}.")
    if rows["stepped"] < rows["chosen"] and not replay.error:
        notes.append(
            f"Stepping row by row stops after {count_of_rows(rows['stepped'])}. The rest go in together, "
            "except for rejected and adjusted ones. Choose a key or a time range to step through others."
        )
    if (listed := len(replay.verdicts)) < replay.chosen_counts.total():
        notes.append(f"Only the first {listed:,} rejected or adjusted rows are listed.")
    if (cut := replay.log.cut_time) is not None:
        notes.append(f"The page is full, so it stops before the events that start at {cut}. Trace since then for more.")
    return notes


def _tally(counts: Counter[str]) -> str:
    causes = " and ".join(f"{counts[kind]:,} {kind}" for kind in ("late", "invalid") if counts[kind])
    adjusted = f", {counts['adjusted']:,} adjusted" * bool(counts["adjusted"])
    return f"{counts['late'] + counts['invalid']:,} rejected{f': {causes}' * bool(causes)}{adjusted}"


def _narrowing(excerpt: tracing.Excerpt) -> str:
    def either(values: list[object]) -> str:
        return " or ".join(dict.fromkeys("null" if each is None else str(each) for each in values if each != ""))

    chosen = [f"{name} = {either(values) or repr('')}" for name, values in excerpt.key.items()]
    times = (("since", excerpt.since), ("until", excerpt.until))
    return ", ".join(chosen + [f"time {word} {time}" for word, time in times if time is not None])
