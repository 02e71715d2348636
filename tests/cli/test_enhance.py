import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tpcnet import Enhancer
from tpcnet.core.sources import SAMPLE_PHOTO
from tpcnet.media.photo import Photo, read_photo, write_photo
from tpcnet.parity.probes import dark_photo

QUICK = ("--backend", "onnxruntime")


def save(*names, exposure=1.0):
    for name in names:
        write_photo(Photo(dark_photo((12, 20), exposure)), Path(name))


def listing(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name[0] != ".")
    return sorted(path.relative_to(folder).as_posix() for path in files)


def test_the_sample_comes_out_well_lit(cli):
    result = cli("enhance", SAMPLE_PHOTO)
    assert result.status == 0
    assert "using " in result.err
    assert read_photo(SAMPLE_PHOTO).rgb.mean() < 15
    assert 70 < read_photo(Path("enhanced/sample.jpg")).rgb.mean() < 180


def test_depth_and_alpha_survive_and_the_pixels_are_the_apis(cli):
    rgb = dark_photo((9, 11)).astype(np.uint16) * 250
    write_photo(Photo(rgb, alpha=rgb[..., 0]), Path("deep.png"))
    assert cli("enhance", "deep.png", "-o", "out.png", "--strength", 0.7, *QUICK).status == 0
    result = read_photo(Path("out.png"))
    assert np.array_equal(result.rgb, Enhancer(backend="onnxruntime", strength=0.7)(rgb))
    assert np.array_equal(result.alpha, rgb[..., 0])


def test_a_folder_is_mirrored_and_a_bad_file_stops_nothing(cli):
    save("in/a.jpg", "in/a.png", "in/deep/夜景 é.JPG")
    Path("in/b.jpg").touch()
    Image.new("RGB", (4, 4)).save("in/c.gif")
    result = cli("enhance", "in", "-o", "out", *QUICK)
    assert result.status == 1
    assert "b.jpg is empty" in result.err
    assert "c.gif is not a JPEG, PNG" in result.err
    assert listing("out") == ["a.jpg", "a.png", "deep/夜景 é.JPG"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_valid_text(cli):
    save(name := os.fsdecode(b"caf\xe9.png"))
    assert cli("enhance", name, *QUICK).status == 0
    assert "already done" in cli("enhance", name, *QUICK).out


def test_inputs_of_one_name_do_not_collide(cli):
    save("x/a.png", "y/A.png", "z/a-2.png")
    assert cli("enhance", "x/a.png", "y/A.png", "z/a-2.png", *QUICK).status == 0
    assert listing("enhanced") == ["A-3.png", "a-2.png", "a.png"]


def test_a_second_run_does_only_what_is_missing_or_stale(cli):
    save("in/a.png", "in/b.png", "in/c.png")
    command = ("enhance", "in", "-o", "in/out", *QUICK)
    assert "3 enhanced" in cli(*command).out
    Path("in/out/a.png").unlink()
    save("in/b.png", exposure=2)
    assert "2 enhanced, 1 already done" in cli(*command).out
    assert "3 enhanced" in cli(*command, "--strength", 0.5).out
    assert listing("in/out") == ["a.png", "b.png", "c.png"]


def test_another_photos_result_or_an_edit_is_not_replaced_unasked(cli):
    save("x/a.png")
    save("y/a.png", exposure=2)
    cli("enhance", "x/a.png", *QUICK)
    first = Path("enhanced/a.png").read_bytes()
    result = cli("enhance", "y/a.png", *QUICK)
    assert (result.status, Path("enhanced/a.png").read_bytes()) == (1, first)
    assert "--overwrite" in result.err
    save("enhanced/a.png", exposure=5)
    assert cli("enhance", "x/a.png", *QUICK).status == 1
    assert cli("enhance", "x/a.png", "--overwrite", *QUICK).status == 0
    assert Path("enhanced/a.png").read_bytes() == first


@pytest.mark.parametrize(
    "arguments", [("in/a.png", "in/a.png"), ("in", "in"), ("in/a.png", "link")]
)
def test_an_input_is_never_overwritten(cli, arguments):
    save("in/a.png")
    Path("link").symlink_to("in")
    before = Path("in/a.png").read_bytes()
    result = cli("enhance", arguments[0], "-o", arguments[1], "--overwrite")
    assert (result.status, Path("in/a.png").read_bytes()) == (1, before)
    assert "never overwritten" in result.err


def test_comparisons_and_another_format_collide_with_nothing(cli):
    save("in/a.png", "in/a.tif", "in/a.compare.jpg")
    command = ("enhance", "in", "--compare", "--format", "jpg", *QUICK)
    assert cli(*command).status == 0
    assert len(listing("enhanced")) == 6
    assert "3 already done" in cli(*command).out
    assert cli("enhance", "in/a.png", "-o", "b.png", "--compare", *QUICK).status == 0
    both = read_photo(Path("b.compare.jpg")).rgb
    assert both.shape == (12, 40, 3)
    assert both[:, 20:].mean() > 3 * both[:, :20].mean()
    assert "never overwritten" in cli("enhance", "b.compare.jpg", "-o", "b.png", "--compare").err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_run_that_was_stopped_does_only_the_rest(cli, stop):
    save(*(f"in/{index}.png" for index in range(60)))
    command = ("enhance", "in", "-o", "out", *QUICK)
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job does not
    with subprocess.Popen(
        [sys.executable, "-m", "tpcnet", *command], stderr=subprocess.PIPE, preexec_fn=hear_ctrl_c
    ) as run:
        while run.poll() is None and len(list(Path("out").glob("*.png"))) < 2:
            time.sleep(0.005)
        run.send_signal(stop)
        assert b"Traceback" not in run.stderr.read()
    done = len(listing("out"))
    (abandoned := Path("out/.tpcnet-0.partial")).touch()
    os.utime(abandoned, (0, 0))
    assert f"{60 - done} enhanced, {done} already done" in cli(*command).out
    assert len({Path("out", name).read_bytes() for name in listing("out")}) == 1
    assert not abandoned.exists()


def test_a_failed_write_leaves_the_old_file_and_no_litter(cli, monkeypatch):
    save("a.png", "out.png")
    before = Path("out.png").read_bytes()

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    assert "No space left" in cli("enhance", "a.png", "-o", "out.png", *QUICK).err
    assert Path("out.png").read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == ["a.png", "out.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("enhance", "absent.jpg"), "does not exist"),
        (("enhance", "notes.txt"), "not a JPEG, PNG"),
        (("enhance", "a.png", "-o", "b.gif"), "end the name with"),
        (("enhance", "a.png", "notes.txt", "-o", "b.png"), "give -o a folder"),
        (("enhance", "a.png", "--model", "notes.txt"), "not named like a model"),
        (("enhance", "a.png", "--model", "absent.pth"), "does not exist"),
        (("enhance", "a.png", "--precision", "int8", "--backend", "torch"), "in int8"),
        (("enhance", "a.png", "--strength", "9"), "from 0"),
        (("enhance", "a.png", "-o", "b.mp4"), "both be photos"),
        (("enhance", "a.png", "-o", "b.png", "--format", "jpg"), "leave out --format"),
        (("enhance", "a.png", "--workers", "2"), "for --ray"),
        (("serve", "--host", "192.0.2.1"), "needs a token"),
        (("export", "--size", "big"), "HEIGHTxWIDTH"),
        (("export", "--size", "15000x15000"), "GB is free"),
        (("export", "--calibrate", "a.png"), "add --precision int8"),
        (("export", "--precision", "int8", "--calibrate", "absent"), "cannot read absent"),
        (("export", "-o", "a.png"), ".onnx"),
        (("build", "--opt-size", "4k", "--max-size", "720p"), "outside the profile"),
        (("bench", "--size", "0x5"), "not a size"),
    ],
)
def test_bad_input_gets_one_message(cli, arguments, message):
    save("a.png")
    Path("notes.txt").write_text("hello")
    result = cli(*arguments)
    assert result.status != 0
    assert result.err.count("error:") == 1
    assert message in result.err
