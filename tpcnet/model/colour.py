"""The four colour spaces. Written without masked assignment or modulo, so that each exports."""

import math

import torch
from torch import Tensor, nn


class ColourSpace(nn.Module):
    """Converts RGB in [0, 1] to three planes, one of which is brightness."""

    brightness_first = True
    clamps_rgb = True

    def to_rgb(self, planes: Tensor) -> Tensor:
        """The way back, before any clamp to [0, 1]."""
        raise NotImplementedError


class RGB(ColourSpace):
    """For the ablation without the colour mechanism."""

    def forward(self, image: Tensor) -> Tensor:
        return image

    def to_rgb(self, planes: Tensor) -> Tensor:
        return planes


class YCbCr(ColourSpace):
    """The rounded constants are the ones that the published weights were trained with."""

    def forward(self, image: Tensor) -> Tensor:
        red, green, blue = image.split(1, 1)
        luma = 0.299 * red + 0.587 * green + 0.114 * blue
        return torch.cat([luma, 0.564 * (blue - luma) + 0.5, 0.713 * (red - luma) + 0.5], 1)

    def to_rgb(self, planes: Tensor) -> Tensor:
        luma, cb, cr = planes.split(1, 1)
        cb, cr = cb - 0.5, cr - 0.5
        return torch.cat([luma + 1.403 * cr, luma - 0.714 * cr - 0.344 * cb, luma + 1.773 * cb], 1)


class Lab(ColourSpace):
    """CIE L*a*b* of sRGB under D65, with L from 0 to 100."""

    to_xyz: Tensor
    from_xyz: Tensor

    def __init__(self) -> None:
        super().__init__()
        primaries = [
            [0.412453, 0.357580, 0.180423],
            [0.212671, 0.715160, 0.072169],
            [0.019334, 0.119193, 0.950227],
        ]
        white = torch.tensor([[0.95047], [1.0], [1.08883]], dtype=torch.float64)
        matrix = torch.tensor(primaries, dtype=torch.float64) / white
        for name, mix in (("to_xyz", matrix), ("from_xyz", matrix.inverse())):
            self.register_buffer(name, mix.float()[:, :, None, None].contiguous(), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        linear = torch.where(image > 0.04045, ((image + 0.055) / 1.055) ** 2.4, image / 12.92)
        xyz = torch.conv2d(linear, self.to_xyz)
        knee = 0.008856
        curved = torch.where(xyz > knee, xyz.clamp(min=knee) ** (1 / 3), 7.787 * xyz + 4 / 29)
        x, y, z = curved.split(1, 1)
        return torch.cat([116 * y - 16, 500 * (x - y), 200 * (y - z)], 1)

    def to_rgb(self, planes: Tensor) -> Tensor:
        lightness, a, b = planes.split(1, 1)
        y = (lightness + 16) / 116
        curved = torch.cat([y + a / 500, y, (y - b / 200).clamp(min=0)], 1)
        xyz = torch.where(curved > 0.2068966, curved.square() * curved, (curved - 4 / 29) / 7.787)
        linear = torch.conv2d(xyz, self.from_xyz)
        knee = 0.0031308
        gamma = 1.055 * linear.clamp(min=knee) ** (1 / 2.4) - 0.055
        return torch.where(linear > knee, gamma, 12.92 * linear)


class HSV(ColourSpace):
    """Hue in radians."""

    brightness_first = False
    clamps_rgb = False

    def forward(self, image: Tensor) -> Tensor:
        turns, saturation, value = _hsv_from_rgb(image)
        return torch.cat([math.tau * turns, saturation, value], 1)

    def to_rgb(self, planes: Tensor) -> Tensor:
        hue, saturation, value = planes.split(1, 1)
        return _rgb_from_hsv(hue / math.tau, saturation, value)


class HVI(ColourSpace):
    """Hue and saturation as a plane that shrinks in the dark, by a learned power."""

    brightness_first = False

    def __init__(self) -> None:
        super().__init__()
        self.density = nn.Parameter(torch.tensor([0.2]))

    def collapse(self, intensity: Tensor) -> Tensor:
        return (torch.sin(intensity * (math.pi / 2)) + _TINY) ** self.density

    def forward(self, image: Tensor) -> Tensor:
        turns, saturation, intensity = _hsv_from_rgb(image)
        radius, angle = self.collapse(intensity) * saturation, math.tau * turns
        return torch.cat([radius * angle.cos(), radius * angle.sin(), intensity], 1)

    def to_rgb(self, planes: Tensor) -> Tensor:
        intensity = planes[:, 2:].clamp(0, 1)
        chroma = planes[:, :2].clamp(-1, 1) / (self.collapse(intensity) + _TINY)
        horizontal, vertical = chroma.clamp(-1, 1).split(1, 1)
        turns = torch.atan2(vertical + _TINY, horizontal + _TINY) / math.tau
        saturation = torch.sqrt(horizontal.square() + vertical.square() + _TINY).clamp(max=1)
        return _rgb_from_hsv(turns, saturation, intensity)


COLOUR_SPACE_TYPES: dict[str, type[ColourSpace]] = {
    "ycbcr": YCbCr,
    "hvi": HVI,
    "lab": Lab,
    "hsv": HSV,
}
_TINY = 1e-8


def _fraction(turns: Tensor) -> Tensor:
    return turns - turns.floor()


def _hsv_from_rgb(image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Hue as a fraction of a turn, saturation and value."""
    red, green, blue = image.split(1, 1)
    value = torch.maximum(torch.maximum(red, green), blue)
    spread = value - torch.minimum(torch.minimum(red, green), blue)
    divisor = torch.where(spread > 0, spread, 1.0)
    sector = torch.where(green == value, 2 + (blue - red) / divisor, 4 + (red - green) / divisor)
    sector = torch.where(red == value, (green - blue) / divisor, sector)
    return _fraction(sector / 6), spread / value.clamp(min=_TINY), value


def _rgb_from_hsv(turns: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    sector = 6 * _fraction(torch.cat([turns + shift / 6 for shift in (5, 3, 1)], 1))
    return value * (1 - saturation * torch.minimum(sector, 4 - sector).clamp(0, 1))
