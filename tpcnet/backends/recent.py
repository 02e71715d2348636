"""What a runner has prepared for the input shapes that it met last."""

from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

Shape = tuple[int, ...]
Prepared = TypeVar("Prepared")

_KEPT = 4


class RecentShapes(OrderedDict[Shape, Prepared]):
    """Oldest first. Each holds working memory, so room is made before the next is prepared."""

    def use(
        self,
        shape: Shape,
        prepare: Callable[[Shape], Prepared],
        fit_together: Callable[[list[Shape]], bool] = lambda _: True,
    ) -> Prepared:
        if shape not in self:
            while self and (len(self) >= _KEPT or not fit_together([*self, shape])):
                self.popitem(last=False)
            self[shape] = prepare(shape)
        self.move_to_end(shape)
        return self[shape]

    @property
    def newest(self) -> Prepared:
        return next(reversed(self.values()))
