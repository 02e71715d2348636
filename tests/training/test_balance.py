import torch

from tpcnet.training.balance import balanced
from tpcnet.training.learner import fresh_model


def test_colour_features_are_brought_within_fp16_and_the_result_stays(tiny_config):
    model, image = (
        fresh_model(tiny_config(), 0).eval().requires_grad_(False),
        torch.rand(1, 3, 32, 32),
    )
    for resampler in (*model.down_colour, *model.up_colour):
        resampler.conv.weight *= 1e8
    for stage in (*model.encoder, model.middle, *model.decoder):
        stage.cam.attention.position.weight *= 1e5

    def run(network):
        peaks = []
        for resampler in (*network.down_colour, *network.up_colour):
            resampler.register_forward_hook(lambda _, __, out: peaks.append(out.abs().max()))
        return network(image), max(peaks)

    (after, small), (before, large) = run(balanced(model)), run(model)
    assert small < 4096 < 65504 < large
    assert (after - before).abs().max() < 1e-5
