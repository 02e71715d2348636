"""What a file holds that its decoder would pass over in silence."""

from typing import BinaryIO

from tpcnet.media.formats import many_frames

_HEAD_BYTES = 1 << 18


def check_single_jpeg(file: BinaryIO, name: object) -> None:
    file.seek(0)
    if b"MPF\0" in file.read(_HEAD_BYTES):
        from PIL import JpegImagePlugin

        file.seek(0)
        entries = getattr(JpegImagePlugin.jpeg_factory(file), "mpinfo", {}).get(0xB002, [])
        # Phones add previews and gain maps here, which describe the dark photo, and are dropped.
        if any(entry["Attribute"]["MPType"].startswith("Multi-Frame") for entry in entries):
            raise many_frames(name, "a stereo or multi-angle JPEG")
