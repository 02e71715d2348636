"""What a file holds that its decoder would pass over in silence."""

from typing import BinaryIO

from tpcnet.errors import ImageError
from tpcnet.media.formats import JPEG, PNG, Format, many_frames

_HEAD_BYTES = 1 << 18
_HDR_CURVES = {16: "PQ", 18: "HLG"}
_SRGB_LIKE, DISPLAY_P3 = (1, 2, 5, 6), 12  # primaries, as ITU-T H.273 numbers them


def check_single_frame(file: BinaryIO, name: object, kind: Format) -> None:
    file.seek(8 if kind is PNG else 0)
    while kind is PNG and (chunk := file.read(8))[4:] not in (b"IDAT", b""):
        if chunk[4:] == b"acTL":
            raise many_frames(name, "an animated PNG")
        file.seek(int.from_bytes(chunk[:4]) + 4, 1)
    if kind is JPEG and b"MPF\0" in file.read(_HEAD_BYTES):
        from PIL import JpegImagePlugin

        file.seek(0)
        entries = getattr(JpegImagePlugin.jpeg_factory(file), "mpinfo", {}).get(0xB002, [])
        # Phones add previews and gain maps here, which describe the dark photo, and are dropped.
        if any(entry["Attribute"]["MPType"].startswith("Multi-Frame") for entry in entries):
            raise many_frames(name, "a stereo or multi-angle JPEG")


def check_code_points(file: BinaryIO, name: object) -> int:
    """Of an AVIF. Returns its primaries."""
    file.seek(0)
    _, found, rest = file.read(_HEAD_BYTES).partition(b"colrnclx")
    return check_colours(int.from_bytes(rest[:2]), int.from_bytes(rest[2:4]), name) if found else 1


def check_colours(primaries: int, curve: int, name: object) -> int:
    check_not_hdr(curve, name)
    if primaries not in (*_SRGB_LIKE, DISPLAY_P3):
        raise ImageError(f"{name} has colour primaries {primaries}; convert it to sRGB or P3")
    return primaries


def check_not_hdr(curve: int, name: object) -> None:
    if curve in _HDR_CURVES:
        raise ImageError(
            f"{name} is HDR ({_HDR_CURVES[curve]}), which the network has not learned; "
            "tone-map it to SDR first"
        )
