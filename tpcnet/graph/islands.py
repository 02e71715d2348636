"""The parts of the network that stay in FP32 when the rest runs in 16 bits."""

import re

# Matched against a module's path, or against `<module>/<operator>` in a graph.
_ENDS = (
    r"^colour_space\b",  # thresholds, powers and angles
    r"^lfe\.invariant\b",  # divides by E + 1e-5, squares, and sums over the whole image
    r"^head/|^/",  # the residual on the input, and the way back to RGB
)
FP32_ISLANDS = {
    "simplified": re.compile(
        "|".join((*_ENDS, r"\.inverse_deviation\b", r"\.attention\.weights\b"))
    ),
    "plain": re.compile("|".join((*_ENDS, r"\.norm/", r"\.attention/(ReduceL2|Clip|Expand|Div)_"))),
}
FP32_ISLANDS["blocked"] = FP32_ISLANDS["simplified"]
