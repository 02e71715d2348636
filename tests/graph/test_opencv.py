"""OpenCV's DNN module, with which many users embed the graph."""

import cv2
import numpy as np
import pytest

from tests.colour_spaces import OTHER_SPACES, shallow_graph, shallow_network
from tpcnet.core.pixels import run_on_images
from tpcnet.graph.finishing import finish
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


@pytest.mark.parametrize("space", OTHER_SPACES)
def test_the_other_colour_spaces(space):
    graph = finish(shallow_graph(space), SIZE, "fp32", uint8=False)
    assert not failures(graph, shallow_network(space))
