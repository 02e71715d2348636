"""A model on one device, at the precision that each depth of pixel needs."""

import functools
import logging
from dataclasses import replace

from tpcnet.backends.model import Model
from tpcnet.inference.capacity import Capacity
from tpcnet.inference.selection import Request, choose

log = logging.getLogger(__name__)


class Placement:
    def __init__(self, model: Model, request: Request, max_memory: float | None) -> None:
        self.model, self.request, self.max_memory = model, request, max_memory
        self.capacity = self._last_used = self._load(request)
        self.choice = self.capacity.runner.choice
        self._chooses_by_depth = (
            request.precision == "auto" and self.choice.precision != "fp32" and model.runs_in_fp32
        )

    def capacity_for(self, shallow: bool) -> Capacity:
        """That of the runner for such pixels. The other one gives back its working memory."""
        capacity = self._in_fp32 if self._chooses_by_depth and not shallow else self.capacity
        if capacity is not self._last_used:
            self.release()
            self._last_used = capacity
        return capacity

    def release(self) -> None:
        self._last_used.release()

    @functools.cached_property
    def _in_fp32(self) -> Capacity:
        device = self.choice.device
        backend = self.request.backend if device == "cpu" else self.choice.backend
        capacity = self._load(
            replace(self.request, backend=backend, device=device, precision="fp32")
        )
        log.info("using %s for pixels of more than 8 bits", capacity.runner.choice)
        return capacity

    def _load(self, request: Request) -> Capacity:
        choice = choose(self.model, request)
        return Capacity(choice.load(self.model, request.threads), self.max_memory)
