"""Cutting a computation into stages.

A statistic needs the whole image, so whatever reads it must wait until every pixel has been through
what leads to it. Within a stage nothing waits in that way, and a target may work piece by piece.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class Stages(Generic[Item]):
    members: list[list[Item]]  # of each stage, in their original order
    # For each item that outlasts its own stage: the stages during which it must be kept whole.
    lifetimes: dict[Item, range]


def in_stages(inputs: Mapping[Item, Iterable[Item]], barriers: Container[Item]) -> Stages[Item]:
    """`inputs` lists each item after those that it reads. A barrier is read only in later stages.

    Each item goes into the last stage that it can, so that it is kept for the shortest time.
    """
    # Stages are counted from the last one here, since their number is not yet known.
    own: dict[Item, int] = {}
    of_readers: dict[Item, set[int]] = defaultdict(set)
    for item in reversed(list(inputs)):
        own[item] = max(of_readers[item], default=0) + (item in barriers)
        for each in inputs[item]:
            of_readers[each].add(own[item])

    last = max(own.values())
    stages = Stages[Item]([[] for _ in range(last + 1)], {})
    for item in inputs:
        stages.members[last - own[item]].append(item)
        if of_readers[item] != {own[item]}:
            stop = last - min(of_readers[item], default=0) + 1
            stages.lifetimes[item] = range(last - own[item], stop)
    return stages
