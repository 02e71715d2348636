"""TPCNet's wiring: the only place where it is written."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from tpcnet.core.config import ModelConfig
from tpcnet.model.blocks import DualBlock, GuidedBlock, ReflectedLight
from tpcnet.model.colour import COLOUR_SPACE_TYPES, RGB
from tpcnet.model.layers import Down, Up, replicate_conv3x3
from tpcnet.model.physics import LightAtCamera, LightEstimator, ReflectivityEstimator


class Stage(nn.Module):
    """One scale of the dual-stream transformer (DCGT) and of the colour mechanism (CAM) beside it.

    `streams` is the light and the reflectivity features, joined along channels.
    """

    def __init__(self, channels: int, heads: int, cam: bool, middle: bool = False) -> None:
        super().__init__()
        self.dcgt = DualBlock(channels, heads, middle)
        if cam:
            self.guide = ReflectedLight(channels)
            self.cam = GuidedBlock(channels, heads, middle)

    def forward(self, streams: Tensor, colour: Tensor | None) -> tuple[Tensor, Tensor | None]:
        refined = self.dcgt(streams)
        return refined, None if colour is None else self.cam(colour, self.guide(streams))


class Head(nn.Module):
    """Maps light to brightness and colour features to chroma, on top of the input's planes."""

    def __init__(self, config: ModelConfig, brightness_first: bool) -> None:
        super().__init__()
        self.brightness_first = brightness_first
        channels, cam = config.widths[0], config.has("cam")
        inputs = channels if config.has("eq3") else 2 * channels
        self.brightness = replicate_conv3x3(inputs, 1 if cam else 3)
        self.chroma = replicate_conv3x3(channels, 2) if cam else None

    def forward(self, planes: Tensor, light: Tensor, colour: Tensor | None) -> Tensor:
        if self.chroma is None:
            return planes + self.brightness(light)
        change = [self.brightness(light), self.chroma(colour)]
        return planes + torch.cat(change if self.brightness_first else change[::-1], 1)


class TPCNet(nn.Module):
    """RGB in [0, 1], NCHW, sides multiples of 8, to the same shape, well lit."""

    def __init__(self, config: ModelConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or ModelConfig()
        widths, cam = config.widths, config.has("cam")
        scales = list(zip(widths, config.heads, strict=True))
        steps = list(pairwise(widths))
        colour_steps = steps if cam else []

        self.colour_space = COLOUR_SPACE_TYPES[config.colour_space]() if cam else RGB()
        self.embed_colour = replicate_conv3x3(3, widths[0]) if cam else None
        self.lfe = LightEstimator(config)
        self.rfe = ReflectivityEstimator(config)

        self.encoder = nn.ModuleList(Stage(*scale, cam) for scale in scales[:-1])
        self.down_streams = nn.ModuleList(Down(2 * fine, 2 * coarse) for fine, coarse in steps)
        self.down_colour = nn.ModuleList(Down(fine, coarse) for fine, coarse in colour_steps)
        self.middle = Stage(*scales[-1], cam, middle=True)
        self.up_streams = nn.ModuleList(Up(2 * coarse, 2 * fine) for fine, coarse in steps[::-1])
        self.up_colour = nn.ModuleList(Up(coarse, fine) for fine, coarse in colour_steps[::-1])
        self.decoder = nn.ModuleList(Stage(*scale, cam) for scale in scales[-2::-1])

        self.light_at_camera = LightAtCamera(widths[0]) if config.has("eq3") else None
        self.head = Head(config, self.colour_space.brightness_first)

    def forward(self, image: Tensor, clamp: bool = True) -> Tensor:
        """Training turns `clamp` off, so that pixels out of range still have a gradient."""
        planes = self.colour_space(image)
        colour = None if self.embed_colour is None else self.embed_colour(planes)
        light, complement, alpha = self.lfe(image)
        streams = torch.cat([light, self.rfe(image, complement)], 1)

        skips = []
        for scale, stage in enumerate(self.encoder):
            refined, colour = stage(streams, colour)
            skips.append((streams, colour))
            streams = self.down_streams[scale](refined)
            if colour is not None:
                colour = self.down_colour[scale](colour)

        streams, colour = self.middle(streams, colour)

        for scale, stage in enumerate(self.decoder):
            skip_streams, skip_colour = skips.pop()
            streams = self.up_streams[scale](streams, skip_streams)
            if colour is not None:
                colour = self.up_colour[scale](colour, skip_colour)
            streams, colour = stage(streams, colour)

        light = streams if self.light_at_camera is None else self.light_at_camera(streams, alpha)
        rgb = self.colour_space.to_rgb(self.head(planes, light, colour))
        if clamp and self.colour_space.clamps_rgb:
            rgb = rgb.clamp(0, 1)
        return rgb if self.config.output_gain == 1 else rgb * self.config.output_gain
