"""JPEG and PNG files, with their depth, transparency and metadata kept."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
from numpy.typing import NDArray

from tpcnet.errors import ImageError
from tpcnet.files import write_atomically

SUFFIXES = (".jpg", ".jpeg", ".png")
OTHER_IMAGE_SUFFIXES = (".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif", ".gif")
MAX_PIXELS = 250_000_000
JPEG_QUALITY = 95

_JPEG_SIGNATURE, _PNG_SIGNATURE = b"\xff\xd8\xff", b"\x89PNG"
_THUMBNAIL = "jpeg-thumbnail-data"
_KEPT_METADATA = ("exif-", _THUMBNAIL, "xmp-data", "iptc-data", "icc-profile-data", "png-comment-")
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:=["']|>))[2-8]""")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

pyvips.cache_set_max(0)  # no file is read twice, so a cache would only hold memory


@dataclass(frozen=True)
class Photo:
    rgb: NDArray[Any]  # H×W×3, uint8 or uint16, upright
    alpha: NDArray[Any] | None = None  # H×W
    grey: bool = False
    metadata: dict[str, tuple[int, Any]] = field(default_factory=dict)
    resolution: tuple[float, float] = (72 / 25.4, 72 / 25.4)  # pixels per millimetre


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.is_file()


def photo_size(path: Path) -> tuple[int, int]:
    """Upright height and width, from the header alone."""
    image = _open(path).autorot()
    return image.height, image.width


def read_photo(path: Path) -> Photo:
    image = _open(path)
    try:
        image = image.copy_memory().autorot()
        if image.interpretation == "cmyk":
            image = image.icc_transform("srgb", embedded=True, input_profile="cmyk")
        pixels = image.numpy().reshape(image.height, image.width, image.bands)
    except pyvips.Error as error:
        raise _damaged(path, error) from error
    colours = 1 if image.bands < 3 else 3
    return Photo(
        rgb=np.repeat(pixels[..., :1], 3, 2) if colours == 1 else pixels[..., :3],
        alpha=pixels[..., colours] if image.bands > colours else None,
        grey=colours == 1,
        metadata={
            name: (image.get_typeof(name), image.get(name))
            for name in image.get_fields()
            if name.startswith(_KEPT_METADATA)
        },
        resolution=(image.xres, image.yres),
    )


def check_writable(path: Path, photo: Photo | None = None) -> None:
    """Refuse a format that is unknown, or that would drop the photo's transparency."""
    if path.suffix.lower() not in SUFFIXES:
        raise ImageError(f"cannot write {path}: end the name with {', '.join(SUFFIXES)}")
    if photo is None or photo.alpha is None or path.suffix.lower() == ".png":
        return
    if photo.alpha.min() < np.iinfo(photo.alpha.dtype).max:
        raise ImageError(f"cannot write {path}: JPEG has no transparency; end the name with .png")


def write_photo(photo: Photo, path: Path) -> None:
    write_atomically(path, encode_photo(photo, path))


def encode_photo(photo: Photo, path: Path) -> bytes:
    """In the format that `path` names."""
    check_writable(path, photo)
    png, pixels = path.suffix.lower() == ".png", photo.rgb
    if photo.grey:
        pixels = np.rint(pixels @ _LUMA).astype(pixels.dtype)
    if png and photo.alpha is not None:
        pixels = np.dstack([pixels, photo.alpha])
    if not png and pixels.dtype == np.uint16:
        pixels = np.rint(pixels / np.float32(257)).astype(np.uint8)
    kinds = ("grey16", "rgb16") if pixels.dtype == np.uint16 else ("b-w", "srgb")
    image = pyvips.Image.new_from_array(np.ascontiguousarray(pixels)).copy(
        interpretation=kinds[not photo.grey], xres=photo.resolution[0], yres=photo.resolution[1]
    )
    _attach_metadata(image, photo)
    try:
        return image.pngsave_buffer() if png else image.jpegsave_buffer(Q=JPEG_QUALITY)
    except pyvips.Error as error:
        raise ImageError(f"cannot encode {path} ({_reason(error)}); try .png") from error


def _attach_metadata(image: pyvips.Image, photo: Photo) -> None:
    """All of it, corrected where it described the old pixels."""
    corrected = {}
    if _THUMBNAIL in photo.metadata:
        corrected[_THUMBNAIL] = image.thumbnail_image(160, size="down").jpegsave_buffer(keep=0)
    if "xmp-data" in photo.metadata:
        corrected["xmp-data"] = _XMP_ORIENTATION.sub(rb"\g<1>1", photo.metadata["xmp-data"][1])
    for name, (kind, value) in photo.metadata.items():
        image.set_type(kind, name, corrected.get(name, value))
    image.set_type(pyvips.GValue.gint_type, "orientation", 1)


def _open(path: Path) -> pyvips.Image:
    try:
        with path.open("rb") as file:
            signature = file.read(4)
            if not signature.startswith((_JPEG_SIGNATURE, _PNG_SIGNATURE)):
                problem = "is not a JPEG or PNG image" if signature else "is empty"
                raise ImageError(f"{path} {problem}; give a photo in one of those two formats")
            content = signature + file.read()
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error.strerror}; check the path") from error
    png = signature == _PNG_SIGNATURE
    if png and content.find(b"\0\0\0\x08acTL", 0, content.find(b"IDAT")) >= 0:
        raise ImageError(f"{path} is an animated PNG; save its frames as separate files")
    try:
        load = pyvips.Image.pngload_buffer if png else pyvips.Image.jpegload_buffer
        image = load(content, fail_on="error", access="sequential")
    except pyvips.Error as error:
        raise _damaged(path, error) from error
    if image.width * image.height > MAX_PIXELS:
        raise ImageError(
            f"{path} is {image.width} by {image.height} pixels, over the limit of "
            f"{MAX_PIXELS // 10**6} megapixels; scale it down"
        )
    return image


def _reason(error: pyvips.Error) -> str:
    return str((error.detail or error.message).strip().splitlines()[0])


def _damaged(path: Path, error: pyvips.Error) -> ImageError:
    return ImageError(f"{path} is truncated or damaged ({_reason(error)}); copy it again")
