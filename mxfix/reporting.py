"""What mxfix has done in this process, and what to change so that it need not."""

from __future__ import annotations

import json
from typing import Any

from mxfix import events
from mxfix.tables import table
from mxfix.usage import Usage, usages

VERSION = 1
MANY_BUCKETS = 64
_SHOWN_BUCKETS = 12
_NOTHING_TO_FIX = "mxfix has had nothing to fix."
_GRAVEST_FIRST = [events.REFUSE, events.REPAIR, events.WARN, events.FIX]


class Report:
    """A snapshot. `str` gives a short table; `to_dict` and `to_json` give everything."""

    def __init__(self) -> None:
        counted = sorted(events.log.counts.copy().items(), key=lambda item: _GRAVEST_FIRST.index(item[0].outcome))
        self._causes: dict[Any, dict[str, Any]] = {}
        for event, count in counted:
            fields = event._asdict()
            message = fields.pop("message")
            cause = self._causes.setdefault(tuple(fields.values()), {**fields, "count": 0, "messages": []})
            cause["count"] += count
            cause["messages"].append(message)
        self._stood_aside = [
            {"what": what, "why": why, "count": count} for (what, why), count in events.log.stood_aside.copy().items()
        ]
        self._modules = [_module(usage) for usage in list(usages) if usage.tallies]

    def to_dict(self) -> dict[str, Any]:
        return json.loads(self.to_json())

    def to_json(self) -> str:
        content = {"causes": list(self._causes.values()), "stood_aside": self._stood_aside, "modules": self._modules}
        return json.dumps({"version": VERSION, **content}, indent=1)

    def __str__(self) -> str:
        return as_text(self.to_dict())

    __repr__ = __str__


def as_text(document: dict[str, Any]) -> str:
    """A report's JSON as tables. Reports of release 0.1.0 have no `stood_aside`."""
    causes = [
        (each["outcome"], each["cause"], each["count"], f"{each['filename']}:{each['lineno']}", each["remedy"] or "-")
        for each in document["causes"]
    ]
    left = [(each["what"], each["count"], each["why"]) for each in document.get("stood_aside", ())]
    parts = [table(["outcome", "cause", "count", "line", "remedy"], causes) if causes else _NOTHING_TO_FIX]
    if left:
        parts.append(table(["left to MXNet", "count", "why"], left))
    return "\n\n".join([*parts, *map(_bucket_table, document["modules"])])


def _bucket_table(module: dict[str, Any]) -> str:
    busiest = sorted(module["buckets"], key=lambda bucket: -bucket["batches"])
    rows = [(bucket["key"], bucket["batches"], bucket["binds"]) for bucket in busiest[:_SHOWN_BUCKETS]]
    more = f"and {len(busiest) - len(rows)} more buckets" if len(busiest) > len(rows) else ""
    lines = [f"BucketingModule {module['number']}", table(["bucket", "batches", "binds"], rows), more, module["advice"]]
    return "\n".join(filter(None, lines))


def _module(usage: Usage) -> dict[str, Any]:
    advice = ""
    if usage.most_bound > MANY_BUCKETS:
        advice = f"It held {usage.most_bound} buckets at once. To save memory, use coarser buckets (`mxfix buckets`)"
        advice += " or mxfix.limit_buckets(module, count)."
    buckets = [
        {"key": str(key), "batches": tally.batches, "binds": tally.binds} for key, tally in dict(usage.tallies).items()
    ]
    return {"number": usage.number, "buckets": buckets, "advice": advice}


def report() -> Report:
    """Each cause with its count, your line and the lasting remedy; then batches and binds for each bucket."""
    return Report()
