"""The ranges of image sizes that an engine serves. Each takes the memory of its largest."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tpcnet.errors import TPCNetError
from tpcnet.graph import GraphInfo
from tpcnet.graph.interface import input_shape

Size = tuple[int, int]

_SMALLEST, _USUAL, _LARGEST = (1, 1), (720, 1280), (1920, 1920)
_FULL_HD_EITHER_WAY = (1080, 1920), (1920, 1080)  # each takes little over half of `_LARGEST`
# The sides of engines that are built on demand. More steps would cost builds, and fewer, memory.
_STEPS, _STEP_BEYOND = (512, 1080, 1920, 2160, 3072), 1024
_SMALLEST_STEP_IN_BATCHES = 256


@dataclass(frozen=True)
class Profile:
    smallest: Size
    usual: Size
    largest: Size
    max_batch: int = 1
    activation_bytes: int | None = field(default=None, compare=False)  # known once it is built

    def __post_init__(self) -> None:
        if not self.serves(self.usual):
            raise TPCNetError(
                f"the size {_text(self.usual)} is outside the profile from {_text(self.smallest)} "
                f"to {_text(self.largest)}; change --min-size, --opt-size or --max-size"
            )

    @property
    def is_one_size(self) -> bool:
        return self.smallest == self.largest

    def serves(self, size: Size) -> bool:
        return all(a <= b <= c for a, b, c in zip(self.smallest, size, self.largest, strict=True))

    def options(self) -> list[str]:
        """Those of `tpcnet build` that give this profile."""
        sizes = {"min": self.smallest, "opt": self.usual, "max": self.largest}
        bounds = [f"--{name}-size={_text(size)}" for name, size in sizes.items()]
        return [*bounds, f"--max-batch={self.max_batch}"]

    def shapes(self, interleaved: bool) -> list[tuple[int, int, int, int]]:
        sizes = ((1, self.smallest), (1, self.usual), (self.max_batch, self.largest))
        return [input_shape(interleaved, batch, size) for batch, size in sizes]

    def __str__(self) -> str:
        batches = f", in batches of up to {self.max_batch}" if self.max_batch > 1 else ""
        if self.is_one_size:
            return _text(self.usual) + batches
        bounds = f"{_text(self.smallest)} to {_text(self.largest)}"
        tuned = "" if self.usual == self.largest else f", tuned for {_text(self.usual)}"
        return bounds + tuned + batches


def default_profiles(info: GraphInfo, max_batch: int = 1) -> list[Profile]:
    if info.size:
        return [make_profile(info, max_batch=max_batch)]
    return [Profile(_SMALLEST, size, size, max_batch) for size in _FULL_HD_EITHER_WAY]


def make_profile(
    info: GraphInfo,
    size: Size | None = None,
    smallest: Size | None = None,
    usual: Size | None = None,
    largest: Size | None = None,
    max_batch: int = 1,
) -> Profile:
    """Bounds that are not given make room for those that are."""
    ranged = smallest or usual or largest
    if info.size and (ranged or max_batch > 1 or size not in (None, info.size)):
        raise TPCNetError(
            f"the graph is fixed at one image of {_text(info.size)}, and serves nothing else; "
            "export it without --size"
        )
    if size and ranged:
        raise TPCNetError("--size fixes one size; leave it out to give a range")
    if fixed := size or info.size:
        return Profile(fixed, fixed, fixed, max_batch)
    given = [bound for bound in (smallest, usual, largest) if bound]
    smallest = smallest or _each(min, _SMALLEST, *given)
    largest = largest or _each(max, _LARGEST, *given)
    usual = usual or _each(min, _each(max, _USUAL, smallest), largest)
    return Profile(smallest, usual, largest, max_batch)


def profile_serving(info: GraphInfo, count: int, size: Size) -> Profile:
    """For an engine that is built on demand. Few profiles serve all sizes."""
    if info.size or info.form != "simplified":  # its memory grows with the width of a range
        return make_profile(info, info.size or size, max_batch=count)
    steps = (_SMALLEST_STEP_IN_BATCHES, *_STEPS) if count > 1 else _STEPS
    height, width = (
        next((step for step in steps if step >= side), -(-side // _STEP_BEYOND) * _STEP_BEYOND)
        for side in size
    )
    return Profile(_SMALLEST, (height, width), (height, width), 1 << (count - 1).bit_length())


def _each(pick: Callable[[tuple[int, ...]], int], *sizes: Size) -> Size:
    heights, widths = zip(*sizes, strict=True)
    return pick(heights), pick(widths)


def _text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
