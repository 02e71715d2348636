import contextlib
import io
from dataclasses import replace

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tpcnet import ImageError
from tpcnet.core.pixels import psnr, to_unit
from tpcnet.core.sources import SAMPLE_PHOTO
from tpcnet.media.formats import BY_SUFFIX
from tpcnet.media.photo import Photo, encode_photo, open_photo, read_photo, write_photo

pillow_heif.register_heif_opener()
WITH_METADATA = [".jpg", ".png", ".tif", ".webp", ".heic", ".avif"]
SUFFIXES = [*WITH_METADATA, ".bmp"]


def test_every_png_reads_as_pillow_sees_it_and_is_written_whole(shared, tmp_path):
    files = sorted((shared / "formats").rglob("*.png"))
    assert len(files) > 15
    for file in files:
        photo, seen = read_photo(file), Image.open(file)
        if seen.mode == "I;16":
            assert np.array_equal(photo.rgb[..., 0], seen), file
        else:
            alpha = np.ones(photo.rgb.shape[:2]) if photo.alpha is None else to_unit(photo.alpha)
            ours = np.dstack([to_unit(photo.rgb), alpha])
            assert np.abs(ours * 255 - seen.convert("RGBA")).max() <= 1, file
        assert (photo.rgb.dtype == np.uint16) == ("16" in file.name), file
        write_photo(photo, tmp_path / "copy.png")
        copy = read_photo(tmp_path / "copy.png")
        assert np.array_equal(copy.rgb, photo.rgb), file
        assert np.array_equal(copy.alpha, photo.alpha), file
        assert copy.grey == photo.grey, file


def test_every_jpeg_comes_out_upright_with_its_metadata(shared, tmp_path):
    files = sorted((shared / "formats").rglob("*.jpg"))
    assert len(files) > 7
    for file in files:
        write_photo(read_photo(file), tmp_path / "copy.jpg")
        before, after = Image.open(file), Image.open(tmp_path / "copy.jpg")
        upright = np.asarray(ImageOps.exif_transpose(before).convert("RGB"))
        # Pillow converts CMYK without a profile, so it agrees only roughly.
        assert psnr(np.asarray(after.convert("RGB")), upright) > (
            15 if before.mode == "CMYK" else 35
        ), file
        assert after.getexif().get(0x0112, 1) == 1, file
        assert after.mode == ("L" if before.mode == "L" else "RGB"), file
        for tag in (0x010F, 0x0132):  # make, date
            assert after.getexif().get(tag) == before.getexif().get(tag), file
        if before.mode != "CMYK":
            assert after.info.get("icc_profile") == before.info.get("icc_profile"), file


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("share", [0, 0.0001, 0.5, 0.95])
def test_a_truncated_photo_is_never_half_read(suffix, share, tmp_path):
    write_photo(read_photo(SAMPLE_PHOTO), path := tmp_path / f"cut{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ImageError, match=r"cut.* is (truncated|empty|not a)"):
        read_photo(path)


def test_the_content_decides_the_format_not_the_name(tmp_path):
    (tmp_path / "really-a.png").write_bytes(SAMPLE_PHOTO.read_bytes())
    assert np.array_equal(read_photo(tmp_path / "really-a.png").rgb, read_photo(SAMPLE_PHOTO).rgb)


def test_nothing_is_dropped_silently(tmp_path):
    frames = [Image.new("RGB", (4, 4), colour) for colour in ("red", "blue")]
    frames[0].save(tmp_path / "film.png", save_all=True, append_images=frames[1:])
    with pytest.raises(ImageError, match="animated"):
        read_photo(tmp_path / "film.png")
    photo = Photo(np.zeros((4, 4, 3), np.uint8), alpha=np.full((4, 4), 255, np.uint8))
    write_photo(photo, tmp_path / "opaque.jpg")
    with pytest.raises(ImageError, match="no transparency"):
        write_photo(replace(photo, alpha=photo.alpha // 2), tmp_path / "clear.jpg")


def test_the_pixel_limit_is_read_from_the_header(tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "huge.jpg")
    content = (
        (tmp_path / "huge.jpg")
        .read_bytes()
        .replace(b"\x08\0\x08\0\x08\x01", b"\x08\xea\x60\xea\x60\x01")
    )
    (tmp_path / "huge.jpg").write_bytes(content)
    with pytest.raises(ImageError, match="60000 by 60000 pixels, over the limit"):
        read_photo(tmp_path / "huge.jpg")


@pytest.mark.parametrize("suffix", WITH_METADATA)
def test_no_tag_turns_an_upright_photo_again(suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6" xmp:Rating="5"/></x:xmpmeta>'
    Image.new("RGB", (6, 4)).save(tmp_path / "phone.jpg", exif=exif, xmp=xmp)
    write_photo(read_photo(tmp_path / "phone.jpg"), path := tmp_path / f"out{suffix}")
    assert ImageOps.exif_transpose(Image.open(path)).size == (4, 6)
    assert b'tiff:Orientation="1" xmp:Rating="5"' in read_photo(path).metadata["xmp-data"][1]


def test_the_exif_thumbnail_shows_the_new_pixels(shared, tmp_path):
    photo = read_photo(shared / "formats/pillow/flower.jpg")
    write_photo(replace(photo, rgb=np.full_like(photo.rgb, 250)), tmp_path / "copy.jpg")
    exif = Image.open(tmp_path / "copy.jpg").info["exif"]
    thumbnail = Image.open(io.BytesIO(exif[exif.index(b"\xff\xd8\xff") :]))
    assert np.min(thumbnail) > 245


def test_every_other_public_file_reads_as_its_own_library_sees_it(shared):
    suffixes = {".tif", ".tiff", ".webp", ".bmp", ".heic", ".heif", ".avif"}
    files = [file for file in (shared / "formats").rglob("*") if file.suffix in suffixes]
    assert len(files) == 12
    for file in files:
        if file.name in ("iss634.webp", "multipage.tiff"):
            with pytest.raises(ImageError, match=f"{file.name} is .* separate files"):
                read_photo(file)
            continue
        photo = read_photo(file)
        if file.suffix.startswith(".tif"):
            seen = np.broadcast_to(np.atleast_3d(tifffile.imread(file)), photo.rgb.shape)
            assert (photo.rgb.dtype, np.array_equal(photo.rgb, seen)) == (np.uint16, True), file
            continue
        seen = np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("RGBA"))
        assert psnr(photo.rgb, seen[..., :3]) > 36, file
        assert (seen[..., 3] == (255 if photo.alpha is None else photo.alpha)).all(), file
        assert (photo.rgb.dtype == np.uint16) == ("_10_" in file.name), file


@pytest.fixture(scope="module")
def phone_file(shared, tmp_path_factory):
    """Part of a phone's photo, with its metadata, and a place."""
    whole = Image.open(shared / "formats/heif/arrow.heic")
    exif = whole.getexif()
    exif[0x8825] = {1: "N", 2: (48.0, 51.0, 30.0)}
    path = tmp_path_factory.mktemp("phone") / "a.heic"
    whole.crop((1000, 1000, 1300, 1200)).save(path, exif=exif.tobytes())
    return path


@pytest.fixture(scope="module")
def phone_photo(phone_file):
    return read_photo(phone_file)


@pytest.mark.parametrize("suffix", WITH_METADATA)
def test_a_phones_date_place_and_profile_survive_every_format(
    suffix, phone_photo, phone_file, tmp_path
):
    write_photo(phone_photo, first := tmp_path / f"first{suffix}")
    write_photo(read_photo(first), second := tmp_path / "second.jpg")
    original = Image.open(phone_file)
    for copy in map(Image.open, (first, second)):
        assert copy.info["icc_profile"] == original.info["icc_profile"]
        assert copy.getexif()[0x010F] == "Apple"
        for directory, tag in (0x8769, 0x9003), (0x8825, 2):  # when, and the latitude
            assert (
                copy.getexif().get_ifd(directory)[tag] == original.getexif().get_ifd(directory)[tag]
            )
        assert psnr(np.asarray(ImageOps.exif_transpose(copy)), phone_photo.rgb) > 38


def test_a_bmp_gets_the_colours_that_the_profile_meant(phone_photo, tmp_path):
    orange = replace(phone_photo, rgb=np.full((4, 4, 3), (200, 100, 50), np.uint8))
    write_photo(orange, tmp_path / "a.bmp")
    assert np.abs(read_photo(tmp_path / "a.bmp").rgb[0, 0] - np.array([215, 93, 31])).max() <= 3


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".heic", ".avif"])
@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_depth_alpha_and_grey_survive(suffix, grey, dtype, tmp_path):
    ramp = np.linspace(0, 1, 40 * 72).reshape(40, 72)
    planes = [0.05 * ramp] * 3 if grey else [0.05 * ramp, 0.03 * ramp, 0.02 * ramp]
    pixels = np.rint(np.dstack([*planes, 0.1 + 0.9 * ramp[::-1]]) * np.iinfo(dtype).max).astype(
        dtype
    )
    write_photo(Photo(pixels[..., :3], pixels[..., 3], grey), path := tmp_path / f"a{suffix}")
    copy = read_photo(path)
    deep = dtype == np.uint16 and suffix != ".webp"
    assert copy.rgb.dtype == (np.uint16 if deep else np.uint8)
    assert psnr(copy.rgb, pixels[..., :3]) > (65 if deep else 45)  # 8 bits could not give 60
    step = 0 if dtype == np.uint8 or suffix in (".png", ".tif") else 1 / 4000 if deep else 1 / 500
    assert np.abs(to_unit(copy.alpha) - to_unit(pixels[..., 3])).max() <= step
    assert (np.ptp(copy.rgb, axis=2).max() == 0) == grey


@given(st.sampled_from(SUFFIXES), st.integers(0, 400), st.binary(min_size=1, max_size=6))
@settings(max_examples=150)
def test_damage_anywhere_in_a_header_gives_a_photo_or_a_message(small_files, suffix, place, junk):
    content = bytearray(small_files[suffix])
    content[place : place + len(junk)] = junk
    with contextlib.suppress(ImageError):
        header, _ = open_photo(io.BytesIO(content), "a", max_pixels=10**6)
        assert header.decode().rgb.shape[2] == 3


@pytest.fixture(scope="module")
def small_files():
    photo = Photo(read_photo(SAMPLE_PHOTO).rgb[:16, :16])
    return {suffix: encode_photo(photo, BY_SUFFIX[suffix], "a") for suffix in SUFFIXES}


def test_files_of_several_pictures_or_of_other_numbers_are_refused_by_name(tmp_path):
    frames = [Image.new("RGB", (16, 16), colour) for colour in ("red", "blue")]
    for name in "a.heic", "a.avif", "a.tif", "a.webp":
        frames[0].save(tmp_path / name, save_all=True, append_images=frames[1:])
        with pytest.raises(ImageError, match="separate files"):
            read_photo(tmp_path / name)
    tifffile.imwrite(tmp_path / "float.tif", np.zeros((4, 4), np.float32))
    tifffile.imwrite(tmp_path / "raw.dng", np.zeros((4, 4), np.uint8), subfiletype=1)
    frames[0].save(tmp_path / "hdr.heic", color_primaries=9, transfer_characteristics=16)
    for name, message in {"float.tif": "16-bit", "raw.dng": "raw file", "hdr.heic": "HDR"}.items():
        with pytest.raises(ImageError, match=message):
            read_photo(tmp_path / name)


@pytest.mark.parametrize("layout", [{}, {"bigtiff": True}, {"byteorder": ">"}])
def test_a_scan_with_a_preview_is_one_photo(layout, tmp_path):
    scan = np.arange(8 * 6 * 3, dtype=np.uint16).reshape(8, 6, 3)
    with tifffile.TiffWriter(tmp_path / "scan.tif", **layout) as file:
        file.write(scan)
        file.write(scan[::2, ::2], subfiletype=1)
    assert np.array_equal(read_photo(tmp_path / "scan.tif").rgb, scan)


def test_a_phones_jpeg_with_a_gain_map_is_one_photo(tmp_path):
    extra = [Image.new("L", (8, 8))]
    Image.new("RGB", (16, 16)).save(tmp_path / "a.jpg", "mpo", save_all=True, append_images=extra)
    assert read_photo(tmp_path / "a.jpg").rgb.shape == (16, 16, 3)
