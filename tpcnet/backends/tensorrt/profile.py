"""The range of image sizes that an engine serves."""

from collections.abc import Callable
from dataclasses import dataclass

from tpcnet.errors import TPCNetError
from tpcnet.graph import Graph, GraphInfo
from tpcnet.graph.interface import input_shape, size_in

Size = tuple[int, int]

_SMALLEST, _USUAL, _LARGEST = (1, 1), (720, 1280), (1920, 1920)  # 1080p, either way up


@dataclass(frozen=True)
class Profile:
    smallest: Size
    usual: Size
    largest: Size
    max_batch: int = 1

    def __post_init__(self) -> None:
        if not self.serves(self.usual):
            raise TPCNetError(
                f"the size {_text(self.usual)} is outside the profile from {_text(self.smallest)} "
                f"to {_text(self.largest)}; change --min-size, --opt-size or --max-size"
            )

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
        if self.smallest == self.largest:
            return _text(self.usual) + batches
        bounds = f"{_text(self.smallest)} to {_text(self.largest)}"
        return f"{bounds}, tuned for {_text(self.usual)}{batches}"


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


def profile_serving(graph: Graph, shape: tuple[int, ...]) -> Profile:
    """For an input of `shape`. Few profiles serve all shapes, since each costs a build."""
    size = size_in(graph.interleaved, shape)
    usual = make_profile(graph.info)
    if graph.info.size or (shape[0] == 1 and usual.serves(size)):
        return usual
    step = 256 if shape[0] > 1 else 1024
    largest = -(-size[0] // step) * step, -(-size[1] // step) * step
    return Profile(_SMALLEST, largest, largest, max_batch=1 << (shape[0] - 1).bit_length())


def _each(pick: Callable[[tuple[int, ...]], int], *sizes: Size) -> Size:
    heights, widths = zip(*sizes, strict=True)
    return pick(heights), pick(widths)


def _text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
