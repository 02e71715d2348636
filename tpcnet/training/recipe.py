"""What a training run does, as data."""

import math
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """The defaults are the `general` preset.

    A new field's default must be what runs did without it, so that their saved states resume.
    """

    # Length: the first of these that is set.
    minutes: float | None = None
    steps: int | None = None
    epochs: int = 1500

    batch: int = 6  # for each process
    crop: int = 112
    seed: int = 0
    validation_share: float = 0.04
    max_side: int | None = None

    optimiser: Literal["muon", "adam"] = "muon"
    learning_rate: float = 2e-3
    final_learning_rate: float = 1e-7
    warmup_steps: int | None = 150  # None: three epochs
    decay_share: float = 0.6  # the rate holds, then falls by a cosine over this share of the run
    weight_decay: float = 0.05
    gradient_clip: float = 1.0
    ema_decay: float = 0.998

    l1: float = 1.0
    rms: float = 0.0  # of each sample, so that it weighs samples as mean PSNR does
    ssim: float = 0.25
    edge: float = 0.0
    perceptual: float = 0.0
    colour_space_share: float = 1.0
    # L1 on the green-magenta axis. In YCbCr that axis rides on the planes' offset of 0.5, which
    # the first norm cannot remove, so it is learned last: without this, red comes out orange.
    tint: float = 3.0

    # Dual blocks multiply unnormalised features, so one large value can explode, at a lamp say.
    peak_penalty: float = 0.02

    vary_scale: bool = True
    vary_scenes: bool = True
    made_share: float = 0.4  # of samples that are made from the well-lit photo alone
    photo_share: float = 0.4  # of samples that are made from unpaired photos, if there are any
    vary_footage: bool = False  # fades, greyscale and video compression
    upright: bool = False  # only mirror, so that the network may learn that light comes from above
    crop_draws: int = 1  # each crop is the one, of this many, that is most like its whole photo
    exposure_spread: float | None = None  # see `evening_gains`

    # At 1, attention is nearly uniform over a head's channels, and training does not raise it.
    first_temperature: float | None = None

    def rate_at(self, step: int, total_steps: int, steps_per_epoch: int) -> float:
        warmup = 3 * steps_per_epoch if self.warmup_steps is None else self.warmup_steps
        warmup = min(warmup, total_steps // 4)
        if step < warmup:
            return self.learning_rate * (step + 1) / warmup
        start = max(warmup, total_steps * (1 - self.decay_share))
        fallen = (1 - math.cos(math.pi * max(0, step - start) / (total_steps - start))) / 2
        return self.learning_rate + fallen * (self.final_learning_rate - self.learning_rate)


_POLISH = Recipe(
    learning_rate=1.5e-3,
    decay_share=0.7,
    l1=0.3,
    rms=1.0,
    ssim=0.2,
    tint=1.5,
    made_share=0.25,
    first_temperature=3.0,
)
_FINISH = replace(
    _POLISH,
    learning_rate=1e-3,
    decay_share=0.85,
    upright=True,
    crop_draws=6,
    exposure_spread=0.08,
)
# Not offered any more, but runs that were started with them still resume.
RETIRED_PRESETS = {"polish": _POLISH, "finish": _FINISH}
PRESETS = {
    "general": Recipe(),
    "shipped": replace(_FINISH, batch=16, crop=192, warmup_steps=100, vary_footage=True),
    "finetune": Recipe(epochs=100, learning_rate=4e-4, warmup_steps=30, vary_scenes=False),
    "paper": Recipe(
        batch=8,
        crop=320,
        optimiser="adam",
        learning_rate=2.5e-4,
        warmup_steps=None,
        decay_share=1.0,
        weight_decay=0.0,
        edge=15.0,
        perceptual=0.1,
        colour_space_share=0.15,
        tint=0.0,
        peak_penalty=0.0,
        vary_scale=False,
        vary_scenes=False,
    ),
}
