"""A photo through the network, which sees sRGB, and back into its own colour space."""

from collections.abc import Callable
from dataclasses import replace

from tpcnet.inference.enhancer import Enhancer
from tpcnet.media.picture import Photo


def relight(enhancer: Enhancer, dark: Photo, strength: float | None = None) -> Callable[[], Photo]:
    """Runs the network. What it returns does the rest, which another thread may take on."""
    if (enhancer.strength if strength is None else strength) == 0:
        return lambda: dark
    srgb = dark.srgb(rounded=enhancer.runner.takes_only_bytes)
    result = enhancer(srgb, strength, bits=dark.depth)

    def finish() -> Photo:
        rgb = dark.space.from_srgb(result, dark.rgb)
        # The alpha shares its type with the colours.
        deepened = rgb if rgb.dtype == dark.rgb.dtype else rgb.astype(dark.rgb.dtype) * 257
        return replace(dark, rgb=deepened)

    return finish
