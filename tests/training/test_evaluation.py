import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity

from tpcnet import UnavailableError
from tpcnet.evaluation.metrics import load_metric
from tpcnet.media.photo import read_photo
from tpcnet.parity.probes import dark_photo
from tpcnet.training.losses import laplacian


@pytest.mark.slow
def test_the_papers_outputs_get_the_papers_scores(cli, shared):
    data = shared / "data"
    outputs = ("--outputs", data / "VILNC_Indoor_paper_outputs")
    result = cli(
        "eval", data / "VILNC_Indoor", *outputs, "--metrics", "psnr", "ssim", "--sheet", "s.jpg"
    )
    assert result.out.splitlines()[-1].split() == ["mean", "of", "69", "24.634", "0.785"]
    assert read_photo(Path("s.jpg")).rgb.shape[1] > 1000


def test_scaling_to_the_ground_truth_is_asked_for_and_labelled(cli, data):
    command = ("eval", data, "--outputs", data / "low", "--metrics", "psnr", "--json", "s.json")
    assert "SCALED" not in cli(*command).out
    honest = json.loads(Path("s.json").read_text())
    assert "SCALED TO GROUND TRUTH" in cli(*command, "--scale-to-truth").out
    scaled = json.loads(Path("s.json").read_text())
    assert (honest["scaled_to_ground_truth"], scaled["scaled_to_ground_truth"]) == (False, True)
    assert len(honest["images"]) == 6
    assert honest["images"]["3.png"]["psnr"] + 10 < (scaled["images"]["3.png"]["psnr"] or np.inf)


def test_missing_outputs_and_missing_ground_truth_are_named(cli, data):
    assert "no ground truth" in cli("eval", data / "low", "--metrics", "psnr").err
    Path("outputs").mkdir()
    Path("outputs/0.png").write_bytes((data / "high/0.png").read_bytes())
    assert (
        "5.png has 0 outputs" in cli("eval", data, "--outputs", "outputs", "--metrics", "psnr").err
    )


def test_ssim_is_scikit_images():
    first, second = dark_photo((40, 50), 6), dark_photo((40, 50), 5)[::-1]
    settings = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    expected = structural_similarity(first, second, channel_axis=2, **settings)
    assert load_metric("ssim")(first, second) == pytest.approx(expected, abs=1e-4)


def test_the_edge_loss_ignores_brightness_and_sees_detail():
    assert laplacian(torch.ones(1, 3, 16, 16))[..., 2:-2, 2:-2].abs().max() < 1e-6
    stripes = torch.tensor([1.0, -1.0]).repeat(1, 3, 16, 8)
    torch.testing.assert_close(
        laplacian(stripes)[..., 4:-4, 4:-4], stripes[..., 4:-4, 4:-4], atol=0.01, rtol=0
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Normal/0001/high_1.JPG", 3.7437), ("Low/0001/low_level_3_1.JPG", 8.0717)],
)
def test_niqe_gives_what_the_papers_own_code_gives(name, expected, shared):
    niqe = load_metric("niqe", shared / "data/niqe_pris_params.npz")
    photo = read_photo(shared / "data/VILNC_Indoor/Test" / name).rgb
    assert niqe(photo, None) == pytest.approx(expected, rel=0.002)


def test_lpips_gives_what_its_authors_package_gives():
    try:
        lpips = load_metric("lpips-vgg")
    except UnavailableError:
        if os.environ.get("CI"):
            raise
        pytest.skip("needs VGG16 from huggingface.co")
    assert lpips(dark_photo((64, 96), 6), dark_photo((64, 96), 2)) == pytest.approx(
        0.17305, abs=1e-4
    )
