import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from tpcnet import ImageError
from tpcnet.media.photo import Photo, read_photo, write_photo
from tpcnet.pixels import psnr, to_unit
from tpcnet.sources import SAMPLE_PHOTO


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


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("share", [0, 0.0001, 0.5, 0.95])
def test_a_truncated_photo_is_never_half_read(suffix, share, tmp_path):
    write_photo(read_photo(SAMPLE_PHOTO), path := tmp_path / f"cut{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ImageError, match=r"cut.* is (truncated|empty)"):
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


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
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
