"""What a set of weights must say about itself. Checkpoints and graphs both carry it."""

from dataclasses import dataclass

from tpcnet.errors import ModelError

COLOUR_SPACES = ("ycbcr", "hvi", "lab", "hsv")
PARTS = ("cam", "lfe", "rfe", "eq3", "eq4-5")
MAX_WIDTH, MAX_GAIN = 1024, 1000
CHANNEL_NORM_EPSILON, ATTENTION_NORM_FLOOR = 1e-6, 1e-12
# Photos keep the colour invariant within this. A nearly flat frame takes it past 100, and from
# about 20 the dual blocks, which multiply unnormalised features, can overflow.
INVARIANT_BOUND = 10.0
SIDE_MULTIPLE = 8  # three halvings


class ConfigError(ModelError, ValueError):
    """As a `ValueError`, it is reported with the name of the file that the values came from."""


@dataclass(frozen=True)
class ModelConfig:
    colour_space: str = "ycbcr"
    widths: tuple[int, ...] = (12, 24, 64, 108)
    heads: tuple[int, ...] = (1, 2, 8, 12)
    output_gain: float = 1.0
    without: tuple[str, ...] = ()  # the paper's ablations: any of PARTS

    def __post_init__(self) -> None:
        if self.colour_space not in COLOUR_SPACES:
            raise ConfigError(
                f"unknown colour space {self.colour_space!r}; use one of {', '.join(COLOUR_SPACES)}"
            )
        if not 0 < self.output_gain <= MAX_GAIN:
            raise ConfigError(
                f"the output gain must be above 0 and at most {MAX_GAIN}, not {self.output_gain}"
            )
        if unknown := set(self.without) - set(PARTS):
            raise ConfigError(f"unknown part {min(unknown)!r}; the parts are {', '.join(PARTS)}")
        object.__setattr__(self, "without", tuple(part for part in PARTS if part in self.without))
        if len(self.widths) != 4 or len(self.heads) != 4:
            raise ConfigError("widths and heads each need four values, one for each scale")
        for width, heads in zip(self.widths, self.heads, strict=True):
            if not 0 < width <= MAX_WIDTH:
                raise ConfigError(f"widths must be from 1 to {MAX_WIDTH}, not {width}")
            if heads < 1 or width % heads:
                raise ConfigError(f"a width of {width} cannot be shared among {heads} heads")

    def has(self, part: str) -> bool:
        return part not in self.without


def padded_side(side: int) -> int:
    """The next side that the network accepts."""
    return (side + SIDE_MULTIPLE - 1) // SIDE_MULTIPLE * SIDE_MULTIPLE
