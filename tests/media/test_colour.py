import contextlib
import io
import logging
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import pyvips
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from tests.media import tagged
from tests.media.tagged import ADOBE, LINEAR, P3, P3_PROFILE, PROPHOTO, png, saved, viewed
from tpcnet import Enhancer, ImageError
from tpcnet.core.sources import SAMPLE_PHOTO
from tpcnet.graph.interface import with_uint8_ends
from tpcnet.media import icc
from tpcnet.media.formats import BY_SUFFIX
from tpcnet.media.gamut import PRIMARIES, SRGB
from tpcnet.media.photo import encode_photo, open_photo, read_photo
from tpcnet.media.relight import relight
from tpcnet.media.sheets import side_by_side

pillow_heif.register_heif_opener()
DARK = read_photo(SAMPLE_PHOTO).rgb[::4, ::4][:96, :128].copy()
ORANGE = np.full((16, 16, 3), (200, 100, 50), np.uint8)
PRESS = pyvips.Image.profile_load("cmyk")


def opened(content):
    return open_photo(io.BytesIO(content), "a")[0].decode()


def written(photo, suffix):
    return encode_photo(photo, BY_SUFFIX[suffix], "b")


def dark_in(space):
    return SRGB.convert(DARK, space, np.uint16)


def distance(first, second):
    return np.abs(np.subtract(first, second, dtype=float)).mean()


def levels(photo):
    srgb = photo.srgb()
    return srgb / (257 if srgb.dtype == np.uint16 else 1)


@pytest.fixture(scope="module")
def enhancer():
    return Enhancer(backend="onnxruntime")


@pytest.fixture(scope="module")
def bright(enhancer):
    return enhancer(DARK)


@pytest.mark.parametrize("name", ["adobe.tif", "linear.tif"])
def test_the_reported_photos_get_the_look_of_their_srgb_twin(name, shared, enhancer):
    twin, photo = (read_photo(shared / "faults" / each) for each in ("srgb.png", name))
    assert distance(viewed(written(relight(enhancer, photo)(), ".tif")), enhancer(twin.rgb)) < 0.6


@pytest.mark.parametrize(
    ("space", "profile"),
    [(space, icc.profile_of(space)) for space in (ADOBE, LINEAR, PROPHOTO)]
    + [(P3, P3_PROFILE)]
    + [(space, tagged.table_profile(space)) for space in (P3, ADOBE, LINEAR)],
    ids=["adobe", "linear", "prophoto", "p3", "p3 tables", "adobe tables", "linear tables"],
)
def test_any_profile_gets_the_look_of_srgb_and_is_kept(space, profile, enhancer, bright):
    photo = opened(saved(dark_in(space), ".tif", profile))
    result = written(relight(enhancer, photo)(), ".png")
    assert Image.open(io.BytesIO(result)).info["icc_profile"] == profile
    assert distance(viewed(result), bright) < 2
    same = written(relight(enhancer, photo, 0)(), ".tif")
    assert np.array_equal(pyvips.Image.new_from_buffer(same, "").numpy(), dark_in(space))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic", ".avif", ".bmp"])
@pytest.mark.parametrize("grey", [False, True])
def test_a_pngs_gamma_and_primaries_reach_every_format(suffix, grey):
    pixels = ORANGE[..., 1] if grey else ORANGE
    photo = opened(png(pixels, tagged.gamma(1), tagged.chromaticities(PRIMARIES[12])))
    expected = [168] * 3 if grey else [240, 165, 114]
    assert np.abs(levels(photo) - expected).max() < 1.5
    result = written(photo, suffix)
    assert np.abs(levels(opened(result)) - expected).max() < 3
    if suffix == ".png":
        assert Image.open(io.BytesIO(result)).info["gamma"] == 1
        assert b"cHRM" in result
    else:
        assert np.abs(viewed(result) - expected).max() < 3


CICP_P3, SRGB_CHUNK = (b"cICP", bytes([12, 13, 0, 1])), (b"sRGB", b"\0")
AS_P3, AS_LINEAR, AS_IT_IS = (215, 93, 31), (229, 168, 122), (200, 100, 50)


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([tagged.embedded(icc.profile_of(LINEAR)), CICP_P3], AS_P3),
        ([tagged.gamma(1), SRGB_CHUNK, tagged.embedded(P3_PROFILE)], AS_P3),
        ([tagged.gamma(1), SRGB_CHUNK], AS_IT_IS),
        ([tagged.gamma(1)], AS_LINEAR),
        ([tagged.chromaticities(PRIMARIES[12])], AS_P3),
        ([tagged.gamma(2.2), tagged.chromaticities(PRIMARIES[1])], AS_IT_IS),
        ([tagged.embedded(b"no profile"), tagged.gamma(1)], AS_LINEAR),
        ([(b"gAMA", bytes(4)), (b"cHRM", bytes(32)), (b"cICP", b"")], AS_IT_IS),
        ([(b"cICP", bytes([1, 13, 0, 0]))], (214, 98, 40)),
    ],
)
def test_a_pngs_chunks_have_the_standards_precedence(chunks, expected):
    photo = opened(png(ORANGE, *chunks))
    for each in photo, opened(written(photo, ".png")), opened(written(photo, ".tif")):
        assert np.abs(levels(each) - expected).max() < 1.5


def test_imagemagicks_way_to_say_srgb_is_srgb():
    photo = opened(png(DARK, tagged.gamma(2.2), tagged.chromaticities(PRIMARIES[1])))
    assert photo.srgb() is photo.rgb


def test_hdr_is_refused_by_its_tag():
    tags = icc.tags_of(P3_PROFILE) | {b"cicp": b"cicp\0\0\0\0" + bytes([9, 18, 0, 1])}
    for content, curve in (
        (png(ORANGE, (b"cICP", bytes([9, 16, 0, 1]))), "PQ"),
        (saved(ORANGE, ".jpg", tagged.with_tags(P3_PROFILE, tags)), "HLG"),
    ):
        with pytest.raises(ImageError, match=rf"^a is HDR \({curve}\)"):
            opened(content)


@pytest.mark.parametrize("kind", ["heif", "avif"])
@pytest.mark.parametrize(("codes", "expected"), [((12, 13), AS_P3), ((1, 8), AS_LINEAR)])
def test_colour_codes_are_read_and_become_a_profile(kind, codes, expected):
    content = bytearray(tagged.by_pillow(ORANGE, kind, quality=95))
    struct.pack_into(">2H", content, content.index(b"colrnclx") + 8, *codes)
    photo = opened(content)
    assert np.abs(levels(photo) - expected).max() < 4
    assert np.abs(viewed(written(photo, ".png")) - expected).max() < 4


@pytest.mark.parametrize(("space", "rule", "red"), [(65535, "R03", 227), (1, "R98", 200)])
def test_a_camera_says_adobe_rgb_in_exif_alone(space, rule, red):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: space, 0xA005: {1: rule}}
    photo = opened(tagged.by_pillow(ORANGE, "jpeg", exif=exif, quality=100))
    assert abs(levels(photo)[0, 0, 0] - red) < 2
    assert abs(viewed(written(photo, ".jpg"))[0, 0, 0] - red) < 2


def test_a_bmps_own_profile_is_read():
    plain = tagged.by_pillow(ORANGE, "bmp")
    rest = struct.pack("<16x4s52xII4x", b"DEBM", 124 + len(plain[54:]), len(P3_PROFILE))
    content = plain[:10] + struct.pack("<2I", 138, 124) + plain[18:54] + rest + plain[54:]
    assert np.abs(levels(opened(content + P3_PROFILE)) - AS_P3).max() < 1.5


def test_a_grey_profile_is_honoured_and_kept(enhancer):
    grey, profile = np.repeat(DARK[..., :1], 3, 2), icc.profile_of(ADOBE, icc.GREY)
    photo = opened(saved(SRGB.convert(grey, ADOBE, np.uint16)[..., 0], ".tif", profile))
    result = written(relight(enhancer, photo)(), ".tif")
    assert Image.open(io.BytesIO(result)).info["icc_profile"] == profile
    assert distance(viewed(result)[..., 0], enhancer(grey) @ [0.299, 0.587, 0.114]) < 1


def test_cmyk_goes_back_to_its_inks_where_the_format_has_them(enhancer):
    inks = pyvips.Image.new_from_array(DARK * 2, interpretation="srgb").icc_transform(
        "cmyk", input_profile="srgb", black_point_compensation=True
    )
    content = saved(inks.numpy(), ".tif", PRESS)
    photo = opened(content)
    assert distance(levels(photo), viewed(content)) < 1.5
    result = relight(enhancer, photo)()
    for suffix, mode in (".tif", "CMYK"), (".jpg", "CMYK"), (".png", "RGB"):
        copy = Image.open(io.BytesIO(written(result, suffix)))
        assert (copy.mode, copy.info["icc_profile"] == PRESS) == (mode, mode == "CMYK")
        assert distance(viewed(written(result, suffix)), levels(result)) < 4
    assert np.array_equal(Image.open(io.BytesIO(written(photo, ".tif"))), inks.numpy())


def test_a_profile_with_no_way_back_gives_a_wide_one_and_says_so(enhancer, bright):
    photo = opened(saved(dark_in(P3), ".tif", tagged.table_profile(P3, way_back=False)))
    assert "BT.2020" in photo.notes[0]
    assert distance(viewed(written(relight(enhancer, photo)(), ".tif")), bright) < 2


@pytest.mark.parametrize(
    "profile",
    [
        None,
        pyvips.Image.profile_load("srgb"),
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        tagged.table_profile(SRGB),
    ],
    ids=["none", "libvips", "lcms", "tables"],
)
def test_an_srgb_photo_reaches_the_network_as_its_own_bytes(profile):
    photo = opened(saved(DARK, ".jpg", profile))
    assert photo.srgb() is photo.rgb
    assert photo.rgb.dtype == np.uint8
    assert Image.open(io.BytesIO(written(photo, ".jpg"))).info.get("icc_profile") == profile


def test_an_eight_bit_photo_is_not_rounded_again_and_keeps_the_fast_precision(
    enhancer, monkeypatch
):
    seen, call = [], Enhancer.__call__

    def spy(self, image, strength, bits):
        seen.append(((image % 257).any(), bits))
        return call(self, image, strength, bits=bits)

    monkeypatch.setattr(Enhancer, "__call__", spy)
    assert relight(enhancer, opened(saved(DARK, ".png", P3_PROFILE)))().rgb.dtype == np.uint8
    assert seen == [(True, 8)]


def test_a_well_lit_p3_photo_keeps_its_colours_outside_srgb(enhancer, bright):
    vivid = bright.copy()
    vivid[8:32, 8:32] = 0, 200, 0
    result = relight(enhancer, opened(saved(vivid, ".png", P3_PROFILE)))().rgb
    assert distance(result, vivid) < distance(enhancer(vivid), vivid) + 1
    assert result[14:26, 14:26, 0].mean() < 35  # sRGB's purest green has 90 here


@pytest.mark.parametrize("space", [ADOBE, LINEAR])
def test_a_comparison_shows_both_halves_in_their_true_colours(space, enhancer, bright):
    photo = opened(saved(dark_in(space), ".tif", icc.profile_of(space)))
    sheet = viewed(written(side_by_side(photo, relight(enhancer, photo)()), ".png"))
    assert distance(sheet, np.hstack([DARK, bright])) < 1


@pytest.mark.parametrize(
    ("profile", "problem"),
    [
        (P3_PROFILE[:300], "damaged"),
        (b"not a profile" * 20, "damaged"),
        (tagged.table_profile(P3)[:2000], "damaged"),
        (PRESS, "for CMYK pixels, not RGB"),
        (icc.profile_of(LINEAR, icc.GREY), "for GRAY pixels, not RGB"),
    ],
    ids=["cut", "junk", "cut tables", "cmyk", "grey"],
)
@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff"])
def test_an_unusable_profile_is_ignored_with_a_message(profile, problem, kind, tmp_path, caplog):
    (path := tmp_path / "a").write_bytes(tagged.by_pillow(ORANGE, kind, icc_profile=profile))
    with caplog.at_level(logging.WARNING, "tpcnet"):
        photo = read_photo(path)
    assert f"{path} has a colour profile that is {problem}; it was ignored" in caplog.messages
    assert photo.srgb() is photo.rgb
    assert "icc_profile" not in Image.open(io.BytesIO(written(photo, f".{kind}"))).info


@given(st.integers(0, len(P3_PROFILE)), st.binary(min_size=1, max_size=8))
@settings(max_examples=150)
def test_damage_anywhere_in_a_profile_gives_a_photo(place, junk):
    profile = P3_PROFILE[:place] + junk + P3_PROFILE[place + len(junk) :]
    with contextlib.suppress(ImageError), np.errstate(invalid="raise", divide="raise"):
        photo = opened(tagged.by_pillow(ORANGE, "jpeg", icc_profile=profile))
        result = replace(photo, rgb=photo.space.from_srgb(photo.srgb(), photo.rgb))
        assert opened(written(result, ".png")).rgb.shape == ORANGE.shape


def test_a_model_for_bytes_takes_an_eight_bit_photo_in_any_profile(cli, graph, enhancer):
    with_uint8_ends(graph).save(Path("bytes.onnx"))
    for_bytes = Enhancer("bytes.onnx", backend="onnxruntime")
    for content in saved(DARK * 3, ".png", P3_PROFILE), saved(DARK[..., [0, 1, 2, 0]], ".tif"):
        results = [relight(each, opened(content))() for each in (for_bytes, enhancer)]
        assert distance(*map(levels, results)) < 2


def test_scores_and_training_see_srgb(cli, enhancer, bright):
    from tpcnet.evaluation.scoring import Item, score
    from tpcnet.training.data.store import load_rgb

    Path("dark.png").write_bytes(png(dark_in(LINEAR), tagged.gamma(1)))
    Path("lit.png").write_bytes(saved(SRGB.convert(bright, P3, np.uint16), ".png", P3_PROFILE))
    assert distance(load_rgb(Path("dark.png"), None) / 257, DARK) < 0.1
    item = Item("a", Path("dark.png"), Path("lit.png"))
    assert score(item, enhancer, {"levels": distance})[0]["levels"] / 257 < 1
