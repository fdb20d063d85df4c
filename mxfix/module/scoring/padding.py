"""Which rows of a batch are padding."""

from __future__ import annotations

from numbers import Integral

from mxfix import events
from mxfix.errors import ShapeError
from mxfix.host import mx
from mxfix.host.overrides import runs_users_code
from mxfix.host.types import Batch, DataIter, ExecutorGroup
from mxfix.module.scoring.outputs import known_of
from mxfix.settings import settings

ROUNDS_BATCHES = "_mxfix_rounds_batches"  # where one of MXNet's C++ iterators holds its `round_batch`


def pad_of(batch: Batch) -> int:
    """A list holds one batch for each device. An unset `pad` is 0."""
    if isinstance(batch, list):
        return getattr(batch, "pad", None) or sum(map(pad_of, batch))
    return getattr(batch, "pad", None) or 0


def counts_examples(pad: object, rows: int | None) -> bool:
    """An iterator whose `pad` is no less than its rows must be counting rows of the output, to suit stock."""
    return isinstance(pad, Integral) and 0 < int(pad) < (rows or 0)


def is_mxnets_own(iterator: DataIter) -> bool:
    """Whether MXNet's code sets `pad`, which then counts examples. A subclass that only sets it up counts too."""
    methods = "__iter__", "__next__", "next", "iter_next", "getpad", "getdata", "getlabel"
    return all(
        isinstance(each, mx.io.DataIter) and not runs_users_code(each, *methods)
        for each in [iterator, *_sources(iterator)]
    )


def real_rows(batch: Batch, group: ExecutorGroup) -> list[int]:
    """How many of each device's rows, from its first on, are examples."""
    shares = [share.stop - share.start for share in group.slices]
    if isinstance(batch, list) and not hasattr(batch, "pad"):
        return [max(0, rows - pad_of(part)) for rows, part in zip(shares, batch)]
    end = group.batch_size - pad_of(batch)
    return [max(0, min(rows, end - share.start)) for rows, share in zip(shares, group.slices)]


def rival_batch_sizes(batch: Batch, iterator: DataIter, group: ExecutorGroup) -> set[int]:
    """Other numbers of examples that the batch may hold, if no layout says that its first axis counts them.

    On one device, stock runs time-major or folded data without being told.
    """
    sources = _sources(iterator)
    declared = any(each.layout != mx.io.DataDesc("", ()).layout for each in group.data_shapes)
    if declared or isinstance(batch, list) or all(type(source) is mx.io.NDArrayIter for source in sources):
        return set()
    others = {extent for _, shape in group.data_shapes for extent in shape[1:]}
    stated = stated_batch_size(iterator)
    if stated is None:
        return others
    return {stated} if stated in others or (stated < group.batch_size and not group.batch_size % stated) else set()


def contradicts_first_axis(batch: Batch, iterator: DataIter, group: ExecutorGroup) -> bool:
    """Whether the iterator's own `batch_size` says that the first axis does not count examples."""
    return stated_batch_size(iterator) in rival_batch_sizes(batch, iterator, group) - {group.batch_size}


def stated_batch_size(iterator: DataIter) -> int | None:
    stated = getattr(_sources(iterator)[0], "__dict__", {}).get("batch_size")
    return int(stated) if isinstance(stated, Integral) and int(stated) > 0 else None


def rolls_over(iterator: DataIter) -> bool:
    """Whether it moves rows from the end of one pass to the start of the next. Its `pad` then counts those."""
    kinds = mx.io.NDArrayIter, mx.image.ImageIter
    states = [vars(source) for source in _sources(iterator) if isinstance(source, kinds)]
    return any(
        state.get("last_batch_handle") == "roll_over"
        and ("num_data" not in state or state["num_data"] % (state.get("batch_size") or 1))
        for state in states
    )


def pads_steps(iterator: DataIter, group: ExecutorGroup) -> bool:
    """NDArrayIter cuts its arrays along the first axis, so on time-major data its `pad` counts steps."""
    is_time_major = any(axis > 0 for axis in group.data_layouts)
    return is_time_major and all(type(source) is mx.io.NDArrayIter for source in _sources(iterator))


def tell_if_rounded(iterator: DataIter, group: ExecutorGroup) -> None:
    """For a padded batch. MXNet's C++ iterators pad it with the rows that their next pass then skips."""
    if any(getattr(source, "__dict__", {}).get(ROUNDS_BATCHES) for source in _sources(iterator)):
        message = "With round_batch=True, an iterator skips the rows with which it padded its previous pass."
        message += "\nThe metric may not hold each row once."
        notice = events.Notice(events.WARN, "roll_over", message, "Evaluate with round_batch=False.")
        if settings.exact_scores:
            events.emit(notice, known_of(group).warned)
        else:  # this is the iterators' default, and the rows that are scored are scored rightly
            events.noted(notice)


def _sources(iterator: DataIter) -> list[DataIter]:
    """The iterators inside MXNet's wrappers. A subclass of those need not hold any."""
    inner = []
    if isinstance(iterator, mx.io.ResizeIter) and "data_iter" in vars(iterator):
        inner = [iterator.data_iter]
    elif isinstance(iterator, mx.io.PrefetchingIter):
        inner = vars(iterator).get("iters", [])
    return [source for each in inner for source in _sources(each)] or [iterator]


def warn_of_roll_over(method: str) -> None:
    message = f"{method} reads an iterator with last_batch_handle='roll_over', which moves rows between passes."
    message += "\nIts results do not hold each row once and in order."
    events.emit(events.Notice(events.WARN, "roll_over", message, "Evaluate with last_batch_handle='pad'."))


def warn_of_kept_padding(group: ExecutorGroup, output: str, consequence: str) -> None:
    message = f"The batch is padded, and the batch axis of output {output!r} could not be proven.\n{consequence}"
    remedy = "Use mxfix.SequenceIter, which pads no batch, or call forward and cut the outputs yourself."
    events.emit(events.Notice(events.WARN, "unknown batch axis", message, remedy, ShapeError), known_of(group).warned)


def warn_of_pad_in_rows(group: ExecutorGroup, output: str) -> None:
    message = f"The batch's `pad` may count examples, or rows of output {output!r}, which has several for each."
    message += "\nAs on stock, `pad` rows are cut off."
    remedy = (
        "If it counts examples, use mxfix.SequenceIter or NDArrayIter, or call forward and cut the outputs yourself."
    )
    events.emit(events.Notice(events.WARN, "pad may count rows", message, remedy, ShapeError), known_of(group).warned)
