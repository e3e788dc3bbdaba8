"""The lineage of a trace as plain JSON, which `behind.js` reads.

For each operator:

    tags      for each bar: [step, tag] pairs, which say from when it stands for which event
    causes    for each tag: [port, tags] or [port, tags, since, until], where tags is one tag, or ~n for the nth set
    sets      [base, *tags]: the earlier set with that number, or the empty one for -1, with these tags toggled
"""

from collections.abc import Mapping

from adapters.timeline.bars import Json
from temporal.hosting import tracing

_BASES_TRIED = 64
"""A running total's sets would fill the page, but each is nearly that of its key's last result."""


def as_json(replay: tracing.Replay, tracks: Mapping[tracing.Track, list[Json]]) -> list[Json]:
    """Takes the track of each probe, with its bars."""
    return [{"tags": tags} | _compacted(causes) for tags, causes in replay.lineage.of(shown(tracks))]


def shown(tracks: Mapping[tracing.Track, list[Json]]) -> list[tracing.Bars]:
    return [
        tracing.Bars([batch for _, batch in track.changes], [bar["row"] for bar in bars], [bar["ends"] for bar in bars])
        for track, bars in tracks.items()
    ]


def _compacted(causes: dict[int, list[tracing.Cause]]) -> Json:
    numbers, masks, sets = dict[bytes, int](), list[int](), list[list[int]]()

    def number_of(tags: bytes) -> int:
        if tags not in numbers:
            mask, recent = int.from_bytes(tags, "little"), range(len(masks))[-_BASES_TRIED:]
            _, base = min([(mask.bit_count(), -1), *(((mask ^ masks[n]).bit_count(), n) for n in recent)])
            numbers[tags] = len(masks)
            sets.append([base, *tracing.tags_in(mask if base < 0 else mask ^ masks[base])])
            masks.append(mask)
        return numbers[tags]

    def compacted(cause: tracing.Cause) -> list[int | None]:
        tags = ~number_of(cause.tags) if isinstance(cause.tags, bytes) else cause.tags
        return [cause.port, tags, cause.since, cause.until] if cause.since else [cause.port, tags]

    return {"causes": {tag: list(map(compacted, each)) for tag, each in causes.items()}, "sets": sets}
