"""Takes one bucket of a stage through one micro-batch, at the cost of what that touches.

A large state is a snapshot and a log of the messages since. A worker keeps the engine, and catches up from the log on
what other workers have done. Once the log outweighs the snapshot, a new snapshot replaces both.

    micro-batch    1           2        3        4        5
    stored         snapshot    log 0    log 1    log 2    snapshot
    worker A       runs 1      runs 2            replays log 1, runs 4
    worker B                            restores, replays log 0, runs 3

A replay must give what was sent the first time, down to the rounding of a sum. So every engine that writes to a log
began by restoring its snapshot, and a stage that runs users' code, which a restart may change, has no log.
"""

import contextlib
import pickle
import warnings
from collections.abc import Iterable, Iterator

import attrs
import pyarrow as pa

from temporal.hosting.live.bucket_engine import BucketEngine, EngineOptions
from temporal.hosting.live.cache import CACHE_BYTES, ENGINES, Cached
from temporal.hosting.live.identity import NEW_CHECKPOINT, RUN_FIRST
from temporal.hosting.live.messages import REJECTED_PORT, Sender, in_order
from temporal.hosting.live.stages import Stage
from temporal.hosting.live.states import State, Store
from temporal.model.errors import SnapshotError, TemporalWarning
from temporal.runtime.planner import MAX_WINDOWS
from temporal.runtime.running import OnReject


def step(
    stage: Stage,
    bucket: int,
    store: Store,
    messages: Iterable[pa.RecordBatch],
    *,
    on_reject: OnReject = None,
    optimize: bool = True,
    max_windows: int | None = None,
    evolve: bool = False,
    cache_bytes: int = CACHE_BYTES,
) -> list[pa.RecordBatch]:
    """Takes a bucket's store, empty at first, and all its messages. Updates the store, and returns what it sends.

    This process keeps engines of up to `cache_bytes` as they are stored, or else one. `evolve` is that of
    `Engine.restore`, and the other options are those of `tp.run`.
    """
    state, options = State(store), EngineOptions(optimize, MAX_WINDOWS if max_windows is None else max_windows)
    is_same_run = state.head.get("run") == stage._run
    if is_same_run:
        engine = _caught_up(stage, state, options, ENGINES.take((stage._run, bucket)))
    else:
        engine = _restarted(stage, state, options, evolve=evolve)
    received = in_order(messages)
    taken = [each for each in received if each["port"] != REJECTED_PORT]
    output = engine.process(taken)
    if on_reject:
        for rejected in output.rejected:
            on_reject(rejected)

    sent = output.messages(stage, bucket)
    # What a step gives counts too, since a replay works it out again.
    size = sum(len(each["events"]) for each in taken) + sum(each.nbytes for each in sent)
    if is_same_run and not stage._runs_modules and state.has_room(size):
        state.append(taken, output.checksum, size)
        ENGINES.put((stage._run, bucket), Cached(engine, state.stamp, state.entries, state.size), cache_bytes)
    else:
        head = stage._identity.saved() | {"run": stage._run, "plan": stage._plan_digest, "tables": stage._tables_digest}
        state.replace(head, engine.snapshot(), b"" if stage._runs_modules else pickle.dumps(_alone(stage)))

    # A host may not be able to branch a stream, so rejected rows go on from stage to stage.
    rejects = [each["events"] for each in received if each["port"] == REJECTED_PORT]
    onward = bucket % stage._cut._route.buckets if stage._cut._route else bucket
    return [*sent, *Sender(bucket, REJECTED_PORT).rejected(onward, output.rejected * stage._sends_rejected, rejects)]


def _caught_up(stage: Stage, state: State, options: EngineOptions, cached: Cached | None) -> BucketEngine:
    """An engine in the stored state. One that a failed attempt left has a stamp that the store never got."""
    if cached and cached.stamp == state.stamp:
        return cached.engine
    if cached and cached.entries < state.entries and state.entry(cached.entries).follows == cached.stamp:
        engine, first = cached.engine, cached.entries
    else:
        del cached  # so that memory need not hold both
        engine, first = BucketEngine(stage, options), 0
        engine.restore(state.snapshot())
    for entry in map(state.entry, range(first, state.entries)):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", TemporalWarning)  # they were given the first time
            output = engine.process(entry.messages)
        if stage._may_retract and output.checksum != entry.output:
            raise SnapshotError(
                "The checkpoint's latest micro-batches now give other results than they did, so those could not be "
                f"corrected. Run one micro-batch with the release and the machines that wrote it, or {NEW_CHECKPOINT}."
            )
    return engine


def _restarted(stage: Stage, state: State, options: EngineOptions, *, evolve: bool) -> BucketEngine:
    """The engine for a run's first step. The query may have been edited, and its tables may have other rows."""
    engine = BucketEngine(stage, options)
    if not state.head:
        engine.begin()
        return engine
    stage._identity.require_fit(state.head, state.version, evolve=evolve)
    is_edited = state.version > 1 and state.head["plan"] != stage._plan_digest
    if state.entries or state.version == 1:  # a log must be replayed, and format 1 translated, as the query was
        earlier = _stored_stage(state) if is_edited else stage
        snapshot = _caught_up(earlier, state, options, None).snapshot()
    else:
        snapshot = state.snapshot()
    has_new_tables = is_edited or state.head.get("tables") != stage._tables_digest
    with _in_a_checkpoint():
        engine.restore(snapshot, evolve, tables=engine.table_rows() if has_new_tables else None)
    return engine


def _alone(stage: Stage) -> Stage:
    return attrs.evolve(stage, inputs=(), tables={}, cut=attrs.evolve(stage._cut, inputs=()))


def _stored_stage(state: State) -> Stage:
    try:
        stage: Stage = pickle.loads(state.plan())
        if stage._plan_digest != state.head["plan"]:
            raise ValueError("it has changed its meaning")
    except Exception as error:
        raise SnapshotError(
            f"The query is edited, and this release cannot load the checkpoint's: {error}. {RUN_FIRST}."
        ) from error
    return stage


@contextlib.contextmanager
def _in_a_checkpoint() -> Iterator[None]:
    try:
        yield
    except SnapshotError as error:
        raise SnapshotError(f"{error} Here, to start anew is to {NEW_CHECKPOINT}.") from error
