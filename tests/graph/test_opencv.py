"""OpenCV's DNN module, with which many users embed the graph."""

import cv2
import numpy as np
import pytest

from tpcnet.core.config import COLOUR_SPACES
from tpcnet.core.pixels import run_on_images
from tpcnet.core.sources import locate
from tpcnet.export.traced import graph_for
from tpcnet.graph.finishing import finish
from tpcnet.model import load_checkpoint
from tpcnet.parity.probes import standard_cases
from tpcnet.parity.reference import check

SIZE = (45, 70)


def failures(graph, reference):
    if not graph.info.size and int(cv2.__version__.split(".")[0]) < 5:
        pytest.skip("OpenCV 4 takes no free sizes")
    net = cv2.dnn.readNetFromONNX(np.frombuffer(graph.to_bytes(), np.uint8))

    def run(batch):
        net.setInput(batch)
        return net.forward()

    def enhance(images):
        return run_on_images(run, images, graph.info.uint8)

    findings = check(enhance, graph.info.precision, reference, standard_cases(SIZE, False))
    return [str(finding) for finding in findings if not finding.passed]


@pytest.mark.parametrize(
    ("size", "precision", "uint8"),
    [
        (None, "fp32", False),
        (SIZE, "fp32", False),
        (None, "fp32", True),
        (SIZE, "fp16", False),
        (SIZE, "int8", False),
    ],
)
def test_every_export_is_within_its_gate(size, precision, uint8, graph, reference):
    assert not failures(finish(graph, size, precision, uint8), reference)


@pytest.mark.parametrize("space", [each for each in COLOUR_SPACES if each != "ycbcr"])
def test_the_other_colour_spaces(space, checkpoint_in):
    graph = finish(graph_for(locate(checkpoint_in(space))), SIZE, "fp32", uint8=False)
    assert not failures(graph, load_checkpoint(checkpoint_in(space)))
