"""The photo formats: how each is recognised, and what it can hold."""

from dataclasses import dataclass
from pathlib import Path

from tpcnet.errors import ImageError


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    alpha: bool = True
    bits: int = 8
    grey: bool = True  # as our encoder writes it: a format without gets three equal channels
    cmyk: bool = False

    @property
    def media_type(self) -> str:
        return f"image/{self.name}"


JPEG = Format("jpeg", (".jpg", ".jpeg", ".jpe", ".jfif"), alpha=False, cmyk=True)
PNG = Format("png", (".png",), bits=16)
TIFF = Format("tiff", (".tif", ".tiff"), bits=16, cmyk=True)
WEBP = Format("webp", (".webp",), grey=False)
BMP = Format("bmp", (".bmp",), alpha=False)
HEIC = Format("heic", (".heic", ".heif", ".hif"), bits=12)
AVIF = Format("avif", (".avif",), bits=12, grey=False)
FORMATS = (JPEG, PNG, TIFF, WEBP, BMP, HEIC, AVIF)
NAMES = "JPEG, PNG, TIFF, WebP, BMP, HEIC or AVIF"

BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes}
UNREADABLE_SUFFIXES = (".gif", ".jxl")  # in a folder, these are named and not passed over
VIDEO_CONTAINERS = {
    **dict.fromkeys((".mp4", ".m4v"), "mp4"),
    **dict.fromkeys((".ts", ".mts", ".m2ts"), "mpegts"),
    **{".mov": "mov", ".mkv": "matroska", ".webm": "webm", ".avi": "avi"},
}

_SIGNATURES = {
    (b"\xff\xd8\xff",): JPEG,
    (b"\x89PNG",): PNG,
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): TIFF,
    (b"BM",): BMP,
}


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_CONTAINERS


def format_of_content(head: bytes, name: object) -> Format:
    for signatures, found in _SIGNATURES.items():
        if head.startswith(signatures):
            return found
    if head[:4] + head[8:12] == b"RIFFWEBP":
        return WEBP
    brands = head[8 : int.from_bytes(head[:4])] if head[4:8] == b"ftyp" else b""
    if any(brand in brands for brand in (b"avis", b"msf1")):
        raise many_frames(name, "an animation")
    if b"avif" in brands:
        return AVIF
    if any(brand in brands for brand in (b"heic", b"heix", b"mif1")):
        return HEIC
    problem = f"is not a {NAMES} image" if head else "is empty"
    raise ImageError(f"{name} {problem}; give a photo in one of the formats that tpcnet reads")


def format_of_name(path: Path) -> Format:
    if found := BY_SUFFIX.get(path.suffix.lower()):
        return found
    suffixes = ", ".join(each.suffixes[0] for each in FORMATS)
    raise ImageError(f"cannot write {path}: end the name with {suffixes}")


def many_frames(name: object, what: str) -> ImageError:
    return ImageError(f"{name} is {what}; save its frames as separate files")
