import io
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from tests.media.tagged import by_pillow, png
from tpcnet.core.pixels import to_unit
from tpcnet.media.formats import BY_SUFFIX
from tpcnet.media.photo import Photo, encode_photo, open_photo

RAMP = np.tile(np.arange(256, dtype=np.uint8), (64, 1))
LIMITED = np.rint(16 + RAMP * (219 / 255)).astype(np.uint8)
SCENE = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def opened(content):
    header = open_photo(io.BytesIO(content), "a")[0]
    photo = header.decode()
    assert header.size == photo.rgb.shape[:2]
    return photo


def is_ramp(plane):
    return np.abs(to_unit(plane) * 255 - RAMP).max() <= 2


@pytest.mark.parametrize("range_", ["limited", "full"])
@pytest.mark.parametrize("subsampling", ["4:0:0", "4:4:4"])
@pytest.mark.parametrize("box", [b"colr", b"free"])
def test_an_avif_has_its_whole_range(range_, subsampling, box):
    content = by_pillow(RAMP, "avif", range=range_, subsampling=subsampling, quality=100)
    photo = opened(content.replace(b"colr", box))
    assert is_ramp(photo.rgb[..., 0])
    assert photo.grey == (subsampling == "4:0:0")


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("with_alpha", [False, True])
def test_a_grey_heic_of_limited_range_is_expanded(bits, with_alpha):
    planes = [LIMITED, RAMP][: 1 + with_alpha]
    mode = "LA" if with_alpha else "L"
    if bits == 10:
        planes = [LIMITED * np.uint16(4), np.rint(RAMP * (1023 / 255)).astype(np.uint16)]
        planes, mode = planes[: 1 + with_alpha], f"{mode};10"
    pixels, content = np.dstack(planes).tobytes(), io.BytesIO()
    pillow_heif.encode(mode, (256, 64), pixels, content, quality=-1, full_range_flag=0)
    photo = opened(content.getvalue())
    assert is_ramp(photo.rgb[..., 0])
    assert photo.grey
    assert not with_alpha or is_ramp(photo.alpha)


def test_alpha_of_limited_range_is_expanded():
    content = bytearray(by_pillow(np.dstack([RAMP] * 3 + [LIMITED]), "avif", quality=100))
    assert np.array_equal(opened(content).alpha, LIMITED)
    # The alpha's AV1 sequence header comes first. It ends in its range, one more flag, and a 1.
    start = content.index(b"\x12\0\x0a", content.index(b"mdat")) + 4
    place = slice(start, start + content[start - 1])
    header = int.from_bytes(content[place])
    content[place] = (header ^ (header & -header) << 2).to_bytes(content[start - 1])
    photo = opened(content)
    assert is_ramp(photo.alpha)
    assert is_ramp(photo.rgb[..., 1])


def test_a_deep_avifs_opaque_alpha_is_opaque():
    rgb = np.full((16, 16, 3), 65535, np.uint16)
    alpha = rgb[..., 0].copy()
    alpha[0, 0] = 0
    photo = opened(encode_photo(Photo(rgb, alpha, bits=10), BY_SUFFIX[".avif"], "a"))
    assert np.array_equal(photo.alpha, alpha)


def exif_of(**tags):
    exif = Image.Exif()
    exif.update({{"make": 0x010F, "orientation": 0x0112}[name]: tags[name] for name in tags})
    return exif.tobytes()


def raw_profile(name, content):
    return f"\n{name}\n{len(content):8}\n{content.hex()}\n".encode()


def holders(orientation):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="%d"/></x:xmpmeta>' % orientation
    element = b"<x:xmpmeta><tiff:Orientation>%d</tiff:Orientation></x:xmpmeta>" % orientation
    exif = exif_of(make="Acme", orientation=orientation)
    tifffile.imwrite(tiff := io.BytesIO(), SCENE, extratags=[(700, "B", len(xmp), xmp, True)])
    yield tiff.getvalue()
    yield by_pillow(SCENE, "webp", xmp=xmp, lossless=True)
    yield by_pillow(SCENE, "jpeg", xmp=element, quality=100, subsampling=0)
    yield by_pillow(SCENE, "jpeg", xmp=xmp, exif=exif_of(make="Acme"), quality=100, subsampling=0)
    for chunk in (
        (b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp),
        (b"tEXt", b"Raw profile type xmp\0" + raw_profile("xmp", xmp)),
        (b"tEXt", b"Raw profile type APP1\0" + raw_profile("APP1", exif)),
        (b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(raw_profile("exif", exif))),
        (b"eXIf", exif[6:]),
    ):
        yield from (png(SCENE, chunk, last=last) for last in (False, True))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_once_wherever_its_orientation_is_held(orientation):
    tagged = by_pillow(SCENE, "png", exif=exif_of(orientation=orientation))
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(tagged))), int)
    for index, content in enumerate(holders(orientation)):
        result = encode_photo(opened(content), BY_SUFFIX[".png"], "b")
        assert b"Raw profile" not in result, index
        for seen in ImageOps.exif_transpose(Image.open(io.BytesIO(result))), opened(result).rgb:
            assert np.abs(upright - np.asarray(seen)).max() < 6, index


def test_exif_overrules_xmp():
    xmp = b'<rdf:Description tiff:Orientation="6"/>'
    for kind in "jpeg", "webp":
        content = by_pillow(SCENE, kind, xmp=xmp, exif=exif_of(orientation=1))
        assert opened(content).rgb.shape == SCENE.shape
