"""The batch of each step. It follows from the step alone, so a run can resume."""

from torch import Tensor

from tpcnet.training.cluster import Cluster
from tpcnet.training.data.chance import Chance
from tpcnet.training.data.footage import as_footage
from tpcnet.training.data.store import PairStore
from tpcnet.training.data.variety import vary
from tpcnet.training.recipe import Recipe

# Making samples is some two thousand kernels however many there are, so a GPU makes many at once.
_PIXELS_AT_ONCE_ON_A_GPU = 8_000_000


class Batches:
    def __init__(self, store: PairStore, recipe: Recipe, cluster: Cluster) -> None:
        self._store, self._recipe, self._cluster = store, recipe, cluster
        pixels = _PIXELS_AT_ONCE_ON_A_GPU if cluster.device.type == "cuda" else 0
        self.at_once = max(1, pixels // (recipe.batch * recipe.crop**2))
        self._made: dict[int, tuple[Tensor, Tensor]] = {}

    def at(self, step: int) -> tuple[Tensor, Tensor]:
        if step not in self._made:
            first = step - step % self.at_once
            dark, lit = (samples.chunk(self.at_once) for samples in self._samples(first))
            self._made = dict(enumerate(zip(dark, lit, strict=True), first))
        return self._made[step]

    def _samples(self, step: int) -> tuple[Tensor, Tensor]:
        recipe, cluster = self._recipe, self._cluster
        count = self.at_once * recipe.batch
        chance = Chance(count, cluster.device, recipe.seed, step, cluster.rank)
        made = chance.happens(recipe.made_share if recipe.vary_scenes else 0)
        unpaired = chance.happens(recipe.photo_share) if self._store.has_unpaired else None
        dark, lit = self._store.crops(chance, made, unpaired)
        if recipe.vary_scenes or unpaired is not None:
            dark, lit = vary(dark, lit, chance, made, unpaired)
        return as_footage(dark, lit, chance) if recipe.vary_footage else (dark, lit)
