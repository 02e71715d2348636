from pathlib import Path

import pytest
import pyvips

from tests.media.tagged import LINEAR, saved, viewed
from tpcnet import Enhancer
from tpcnet.media import batch
from tpcnet.media.codecs import vips
from tpcnet.media.gamut import SRGB
from tpcnet.media.icc import profile_of
from tpcnet.parity.probes import dark_photo

COMMAND = ("enhance", "in", "-o", "out", "--backend", "onnxruntime")


@pytest.fixture
def folder(cli):
    dark = dark_photo((20, 30))
    Path("in").mkdir()
    Path("in/a.png").write_bytes(saved(dark, ".png"))
    linear = SRGB.convert(dark, LINEAR, "uint16")
    Path("in/b.tif").write_bytes(saved(linear, ".tif", profile_of(LINEAR)))


def test_a_folder_is_colour_managed_and_an_earlier_revisions_results_are_made_again(
    cli, folder, monkeypatch
):
    assert "2 enhanced" in cli(*COMMAND).out
    first, second = (viewed(Path("out", name).read_bytes()) for name in ("a.png", "b.tif"))
    assert abs(first - second).mean() < 1
    assert "2 already done" in cli(*COMMAND).out
    monkeypatch.setattr(batch, "_REVISION", batch._REVISION + 1)
    assert "2 enhanced" in cli(*COMMAND).out


@pytest.mark.parametrize(
    ("owner", "step", "error"),
    [
        (vips, "photo_of", MemoryError()),
        (vips, "photo_of", pyvips.Error("no image", "vips_tracked: out of memory -- size == 9MB")),
        (Enhancer, "__call__", MemoryError()),
        (vips, "as_stored", pyvips.Error("no save", "VipsJpeg: Insufficient memory (case 4)")),
    ],
)
def test_a_file_that_runs_out_of_memory_fails_alone(cli, folder, monkeypatch, owner, step, error):
    errors, real = [error], getattr(owner, step)

    def first_fails(*arguments, **settings):
        if errors:
            raise errors.pop()
        return real(*arguments, **settings)

    monkeypatch.setattr(owner, step, first_fails)
    result = cli(*COMMAND)
    assert (result.status, "1 enhanced, 1 failed" in result.out) == (1, True)
    assert "a.png: there is too little memory" in result.err
    assert [path.name for path in Path("out").glob("[!.]*")] == ["b.tif"]
