"""What is compiled computes what was exported."""

import numpy as np
import pytest

from tpcnet.backends.tensorrt.lowering import for_engine, without_fp32_matmul
from tpcnet.backends.tensorrt.target import Target
from tpcnet.graph.session import Evaluator
from tpcnet.parity.gates import measure
from tpcnet.parity.probes import dark_photo, extreme_frames

TURING = Target("SM 75", ("SM75",), is_turing=True)


@pytest.fixture(scope="module")
def exact(graph):
    return Evaluator(graph).enhance


def test_in_fp32_no_lowering_changes_the_result(graph, exact):
    photos = np.stack([dark_photo((21, 53), exposure) for exposure in (0.3, 3)])
    unflattened = for_engine(graph, "fp32", TURING)
    for lowered in unflattened, without_fp32_matmul(unflattened):
        assert measure(Evaluator(lowered).enhance(photos), exact(photos)).passes("fp32")


def test_turings_fp16_products_hold_over_the_rows_of_4k(graph, exact):
    """They sum along one row, and all other sums are in FP32. So a strip is as hard as 4K."""
    enhance, strip = Evaluator(for_engine(graph, "fp16", TURING)).enhance, (8, 3840)
    for exposure in (0.3, 20):
        photo = dark_photo(strip, exposure)[None]
        assert measure(enhance(photo), exact(photo)).passes("fp16")
    assert all(np.isfinite(enhance(case.images)).all() for case in extreme_frames(strip))
