"""Letting tensors that never live at the same time share memory, for an image of any size."""

from collections.abc import Mapping
from typing import TypeVar

Item = TypeVar("Item")


def neighbours_below(
    lifetimes: Mapping[Item, range], sizes: Mapping[Item, int]
) -> dict[Item, list[Item]]:
    """For each tensor, from the bottom of memory up, those that must end before it starts.

    The order is chosen to be compact for these `sizes`. It is safe for any others, since of two
    tensors that live together one always lists the other.
    """
    offsets: dict[Item, int] = {}

    def rivals(item: Item) -> list[Item]:
        """Those placed so far that live together with it, from the bottom up."""
        own = lifetimes[item]
        found = (
            other
            for other in offsets
            if lifetimes[other].start < own.stop and own.start < lifetimes[other].stop
        )
        return sorted(found, key=offsets.__getitem__)

    # The largest go first, each into the lowest gap that holds it.
    for item in sorted(lifetimes, key=sizes.__getitem__, reverse=True):
        offset = 0
        for rival in rivals(item):
            if offset + sizes[item] > offsets[rival]:
                offset = max(offset, offsets[rival] + sizes[rival])
        offsets[item] = offset
    return {
        item: [rival for rival in rivals(item) if offsets[rival] < offsets[item]]
        for item in sorted(offsets, key=offsets.__getitem__)
    }
