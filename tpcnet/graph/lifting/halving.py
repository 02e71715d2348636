"""Matching the resampled taps of `export/rewrites/down.py`, backwards from their last operator."""

import numpy as np
import onnx

from tpcnet.graph.lifting import nodes as n
from tpcnet.graph.lifting.sizes import LEVELS
from tpcnet.graph.lifting.values import RESHAPES, TO_INTERLEAVED, Value, is_close


def halved_taps(interleaved: Value) -> n.Node:
    """For N × 3h × 3w × C, where h and w are half the sides of a map."""
    columns, column_ramp = _before_resampling(interleaved)
    rows, row_ramp = _before_resampling(columns)
    padded = rows.before_transposing(TO_INTERLEAVED)
    if (source := padded.node) is None or padded.padding != n.Padding(1, 1, 1, 1):
        raise padded.refusal("does not put a border of zeros around a map")
    if source.level + 1 not in LEVELS:
        raise interleaved.refusal("leaves the network's four scales")
    batch, channels, height, width = padded.shape
    tap_rows, tap_columns = (3 * (side - 2) // 2 for side in (height, width))
    rows.shaped(batch, height, width * channels)
    columns.shaped(batch * tap_rows, width, channels)
    interleaved.shaped(batch, tap_rows, tap_columns, channels)
    return n.HalvedTaps((source,), 9 * channels, source.level + 1, (*row_ramp, *column_ramp))


def _before_resampling(result: Value) -> tuple[Value, list[onnx.NodeProto]]:
    """Matches near + fraction × (far − near) along axis 1. Also gives the fraction's Div."""
    total = result.before_reshaping().made_by("Add")
    near, step = total.inputs if total.inputs[0].is_from("Gather") else total.inputs[::-1]
    scaling = step.made_by("Mul")
    difference, known = scaling.beside_known()
    far, subtracted = difference.made_by("Sub").inputs
    lines = near.made_by("Gather").inputs[0]
    total.require(subtracted is near, "does not interpolate between two taps")

    outputs = np.arange((lines.shape[1] - 2) // 2).repeat(3)
    taps = 2 * outputs + np.arange(len(outputs)) % 3
    for value, indices in ((near, taps), (far, taps + 1)):
        gather = value.made_by("Gather", axis=1)
        same = gather.inputs[0] is lines and np.array_equal(gather.known(1), indices)
        gather.require(same, "does not take the taps of a halved 3 by 3 convolution")
    fractions = scaling.known(known)
    expected = outputs[:, None] / max(outputs[-1], 1)
    number_type = "fp16" if fractions.dtype == np.float16 else "fp32"
    scaling.require(is_close(fractions, expected, number_type), "does not align the corners")

    ramp = scaling.inputs[known]
    while ramp.operator and ramp.is_from("Expand", *RESHAPES):
        ramp = ramp.operator.inputs[0]
    return lines, [ramp.made_by("Div").proto] if ramp.varies else []
