import itertools
import json
import os
import shutil

import pytest
import safetensors.torch
import torch

from tpcnet import Enhancer, ModelError
from tpcnet.core.sources import DEFAULT_CHECKPOINT, SAMPLE_PHOTO
from tpcnet.model import TPCNet, load_checkpoint, save_checkpoint
from tpcnet.model.checkpoint import weights_digest
from tpcnet.model.colour import HSV
from tpcnet.model.plausibility import enhances_sensibly


def test_a_checkpoint_describes_itself_and_loses_nothing(tiny_config, tmp_path):
    model = TPCNet(tiny_config(colour_space="lab", output_gain=0.8, without=("rfe",)))
    save_checkpoint(model, tmp_path / "a.safetensors")
    loaded = load_checkpoint(tmp_path / "a.safetensors")
    assert loaded.config == model.config
    assert weights_digest(loaded) == weights_digest(model)


def test_format_1_stays_readable(tiny_config, tmp_path):
    """Written out by hand, so that a change to the writer cannot hide a break."""
    config = {
        "colour_space": "hsv",
        "widths": [8, 8, 16, 16],
        "heads": [1, 2, 2, 4],
        "output_gain": 0.5,
        "without": [],
    }
    metadata = {"tpcnet": json.dumps({"format_version": 1, "config": config})}
    tensors = TPCNet(tiny_config()).state_dict()
    safetensors.torch.save_file(tensors, tmp_path / "a.safetensors", metadata)
    expected = tiny_config(colour_space="hsv", output_gain=0.5)
    assert load_checkpoint(tmp_path / "a.safetensors").config == expected


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights: {f"module.{key}": value for key, value in weights.items()},
        lambda weights: {"state_dict": weights, "epoch": 3},
        lambda weights: {"params": {f"module.{key}": value for key, value in weights.items()}},
    ],
)
def test_the_authors_files_load_however_they_are_wrapped(wrap, authors_weights, tmp_path):
    torch.save(authors_weights("ycbcr"), tmp_path / "bare.pth")
    torch.save(wrap(authors_weights("ycbcr")), tmp_path / "wrapped.pth")
    bare, wrapped = (load_checkpoint(tmp_path / f"{n}.pth", "ycbcr") for n in ("bare", "wrapped"))
    assert weights_digest(bare) == weights_digest(wrapped)


def test_options_give_what_the_authors_do_not_record(shared):
    path, image = shared / "parity/trained.pth", torch.rand(1, 3, 16, 16) / 10
    assert torch.allclose(
        load_checkpoint(path, None, 0.8)(image), 0.8 * load_checkpoint(path)(image)
    )
    assert load_checkpoint(path, "lab").config.colour_space == "lab"


def test_hvi_is_recognised_and_contradictions_are_refused(authors_weights, tmp_path):
    torch.save(authors_weights("hvi"), tmp_path / "hvi.pth")
    assert load_checkpoint(tmp_path / "hvi.pth").config.colour_space == "hvi"
    with pytest.raises(ModelError, match="holds HVI weights"):
        load_checkpoint(tmp_path / "hvi.pth", "lab")
    with pytest.raises(ModelError, match="records the colour space ycbcr"):
        load_checkpoint(None, "lab")


def test_pickled_code_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"params": Payload()}, tmp_path / "code.pth")
    with pytest.raises(ModelError, match="never run"):
        load_checkpoint(tmp_path / "code.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".safetensors", ".pth"])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_is_named(suffix, share, reference, tmp_path):
    torch.save(reference.state_dict(), tmp_path / "whole.pth")
    whole = (
        DEFAULT_CHECKPOINT if suffix == ".safetensors" else tmp_path / "whole.pth"
    ).read_bytes()
    (path := tmp_path / f"cut{suffix}").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ModelError, match=r"cut.* (truncated|damaged)"):
        load_checkpoint(path)


def test_foreign_and_broken_weights_are_refused(reference, tmp_path):
    foreign = torch.nn.Conv2d(3, 3, 1).state_dict()
    torch.save(foreign, tmp_path / "other.pth")
    safetensors.torch.save_file(foreign, tmp_path / "other.safetensors")
    safetensors.torch.save_file(
        foreign, tmp_path / "new.safetensors", {"tpcnet": '{"format_version": 2}'}
    )
    torch.save(
        reference.state_dict() | {"rfe.prelu.weight": torch.tensor([torch.nan])},
        tmp_path / "nan.pth",
    )
    for name, message in {
        "other.pth": "not a TPCNet checkpoint.*281 missing",
        "other.safetensors": "not a tpcnet checkpoint",
        "new.safetensors": "format version 2.*upgrade",
        "nan.pth": "NaN or infinity in rfe.prelu",
        "absent.pth": "does not exist",
    }.items():
        with pytest.raises(ModelError, match=message):
            load_checkpoint(tmp_path / name)


@pytest.fixture
def pth_in(reference, tmp_path):
    """The shipped weights, with their head set to brighten in another colour space."""

    def save(space):
        weights = {key: value.clone() for key, value in reference.state_dict().items()}
        weights["head.chroma.weight"] *= space == "ycbcr"
        weights["head.brightness.weight"] *= 100 if space == "lab" else 1
        torch.save(weights, tmp_path / f"{space}.pth")
        return tmp_path / f"{space}.pth"

    return save


@pytest.mark.parametrize("gain", [None, 0.1, 8])
def test_ycbcr_weights_need_no_name_whatever_the_gain(gain, pth_in, shared):
    for path in (pth_in("ycbcr"), shared / "parity/trained.pth"):
        assert load_checkpoint(path, None, gain).config.colour_space == "ycbcr"


def test_lab_weights_are_refused_until_a_space_is_named(pth_in):
    with pytest.raises(ModelError, match="--colour-space"):
        load_checkpoint(pth_in("lab"))
    assert enhances_sensibly(load_checkpoint(pth_in("lab"), "lab"))
    assert load_checkpoint(pth_in("lab"), "ycbcr").config.colour_space == "ycbcr"


def test_hsv_weights_are_refused_for_their_colours(pth_in):
    """Trained in HSV, the chroma head lowers saturation, which YCbCr reads as less red."""
    model = load_checkpoint(pth_in("hsv"), "ycbcr")
    paler = torch.tensor([0, -0.3])[:, None, None]
    model.head.chroma.register_forward_hook(lambda _, __, change: change + paler)
    assert not enhances_sensibly(model)
    model.colour_space, model.head.brightness_first = HSV(), False
    assert enhances_sensibly(model)


@pytest.mark.parametrize("backend", ["auto", "llvm", "openvino", "onnxruntime", "torch"])
def test_no_backend_assumes_a_wrong_colour_space(backend, pth_in):
    with pytest.raises(ModelError, match="--colour-space"):
        Enhancer(pth_in("lab"), backend)


@pytest.mark.parametrize(
    "command",
    [
        ("enhance", SAMPLE_PHOTO, "-o", "out.png", "--model", "lab.pth"),
        ("export", "--weights", "lab.pth", "-o", "out.onnx"),
        ("verify", "lab.pth"),
        ("eval", "pairs", "--model", "lab.pth"),
        ("train", "pairs", "--init", "lab.pth"),
    ],
)
def test_no_command_assumes_a_wrong_colour_space(command, pth_in, cli, tmp_path):
    pth_in("lab")
    for side, name in itertools.product(("low", "high"), "abc"):
        (tmp_path / "pairs" / side).mkdir(parents=True, exist_ok=True)
        shutil.copy(SAMPLE_PHOTO, tmp_path / "pairs" / side / f"{name}.jpg")
    result = cli(*command)
    assert result.status == 1
    assert "--colour-space" in result.err
