"""Matching attention backwards, from its softmax and from the product that applies its weights.

`export/rewrites/gram.py` and `export/rewrites/attention.py` write the simplified spelling, and
`model/attention.py` the plain one.
"""

import numpy as np

from tpcnet.core.config import ATTENTION_NORM_FLOOR
from tpcnet.graph.lifting import nodes as n
from tpcnet.graph.lifting.sizes import lower_bound, slice_ranges
from tpcnet.graph.lifting.values import TO_INTERLEAVED, Array, Operator, Value

_SWAP = [0, 2, 1]
_MASKED, _HOTTEST = -1e29, 1e20  # a mask below the first hides any score below the second

Lifted = dict[Value, n.AttentionWeights]  # by the value of its softmax


def weights(softmax: Operator) -> n.AttentionWeights:
    scores = softmax.inputs[0]
    softmax.require(softmax.attributes["axis"] in (-1, len(scores.shape) - 1), "has another axis")
    if len(scores.shape) == 4:
        return _plain_weights(scores)
    batch, channels = scores.shape[:2]
    scores, heads = _before_mask(scores.shaped(batch, channels, channels))
    scores, temperature = _before_temperature(scores, (channels, 1))

    kept, corner = [range(side) for side in scores.shape], scores
    while scores.is_from("Slice"):
        cut = scores.made_by("Slice")
        outer = zip(slice_ranges(cut), kept, strict=True)
        scores, kept = cut.inputs[0], [whole[part.start : part.stop] for whole, part in outer]
    if kept != [range(batch), range(channels), range(channels, 2 * channels)]:
        raise corner.refusal("does not take the products of queries with keys")

    by_row, columns = scores.shaped(batch, 2 * channels, 2 * channels).made_by("Div").inputs
    gram, norms = by_row.made_by("Div").inputs
    if columns.made_by("Transpose", perm=_SWAP).inputs[0] is not norms:
        raise columns.refusal("does not give the norms of queries and keys")
    squares = _before_floor(norms).made_by("Sqrt").inputs[0].made_by("ReduceSum", keepdims=1)
    squares.require(squares.axes(1, 3) == [2], "sums along another axis")
    diagonal = squares.inputs[0].made_by("Mul")
    matrix, known = diagonal.beside_known()
    is_identity = np.array_equal(diagonal.constant(known), np.eye(2 * channels))
    diagonal.require(matrix is gram and is_identity, "does not take the Gram matrix's diagonal")

    source = _gram_source(gram.shaped(batch, 2 * channels, 2 * channels))
    assert gram.operator
    name = gram.operator.proto.output[0]
    return n.AttentionWeights((source,), channels, source.level, heads, temperature, name)


def _before_mask(scores: Value) -> tuple[Value, int]:
    """Also gives the number of heads, which are blocks on the mask's diagonal."""
    if not scores.is_from("Add"):
        return scores, 1
    masking, channels = scores.made_by("Add"), scores.shape[-1]
    before, known = masking.beside_known()
    mask = masking.constant(known)
    per_head = max(1, int((mask[0] == 0).sum()))
    head = np.arange(channels) // per_head
    fits = mask.shape == (channels, channels) and channels % per_head == 0
    fits = fits and bool(np.where(head[:, None] == head, mask == 0, mask < _MASKED).all())
    masking.require(fits, "adds no mask of equal heads")
    return before.shaped(*scores.shape), channels // per_head


def _before_temperature(scores: Value, shape: tuple[int, ...]) -> tuple[Value, n.Weights]:
    """An optimiser drops the product if every temperature is 1."""
    temperature: Array = np.ones(1)
    if scores.is_from("Mul"):
        product = scores.made_by("Mul")
        before, known = product.beside_known()
        scores, temperature = before.shaped(*scores.shape), product.constant(known)
        product.require(not (np.abs(n.as_weights(temperature)) > _HOTTEST).any(), "overflows")
    return scores, n.as_weights(np.broadcast_to(temperature, (1, *shape))).flatten()


def _before_floor(norms: Value) -> Value:
    floor = norms.made_by("Max" if norms.is_from("Max") else "Clip")
    expected = float(np.float32(ATTENTION_NORM_FLOOR))
    floor.require(lower_bound(floor) == expected, "has another floor for the norms")
    return floor.inputs[0].shaped(*norms.shape)


def _gram_source(gram: Value) -> n.Node:
    """The Gram matrix is one product over all pixels, or a sum of products over rows."""
    batch, channels, _ = gram.shape
    if gram.is_from("ReduceSum"):
        total = gram.made_by("ReduceSum")
        total.require(total.axes(1, 4) == [1], "sums along another axis")
        gram = total.inputs[0]
    product = gram.before_reshaping().made_by("MatMul")
    transposed, pixels = product.inputs
    same = transposed.made_by("Transpose", perm=_SWAP).inputs[0] is pixels
    source = pixels.before_transposing(TO_INTERLEAVED)
    fits = pixels.shape[2] == channels and source.shape[:2] == (batch, channels)
    product.require(same and fits, "is no Gram matrix of queries and keys")
    return source.map()


def attended(interleaved: Value, lifted: Lifted) -> n.Node:
    """For N×H×W×C that is the values times the weights folded into the projection."""
    product = interleaved.before_reshaping().made_by("MatMul")
    pixels, mixing = product.inputs
    values = pixels.before_transposing(TO_INTERLEAVED)
    source, folding = values.map(), mixing.before_reshaping().made_by("MatMul")
    batch, channels, height, width = values.shape
    softmax = folding.inputs[0].shaped(batch, 1, channels, channels).before_transposing(_SWAP)
    projection = n.as_weights(folding.constant(1))
    side, outputs = len(projection), interleaved.shape[3]
    folding.inputs[1].shaped(side, channels, side * outputs)
    interleaved.shaped(batch, side * height, side * width, outputs)
    if side == 1:
        pixels.shaped(batch, height * width, channels)
        mixing.shaped(batch, channels, outputs)
    else:
        product.require(side == 2 and source.level > 0, "does not double the size of its map")
        pixels.shaped(batch, height, 1, width, channels)
        mixing.shaped(batch, 1, side, channels, side * outputs)
    matrix = projection.swapaxes(1, 2).reshape(-1, channels)
    inputs = source, _weights_at(softmax.shaped(batch, channels, channels), lifted)
    node = n.Attend(inputs, len(matrix), source.level, matrix)
    return node if side == 1 else n.DepthToSpace((node,), outputs, source.level - 1)


def _weights_at(softmax: Value, lifted: Lifted) -> n.AttentionWeights:
    softmax.made_by("Softmax")
    return lifted[softmax]


def _plain_weights(scores: Value) -> n.AttentionWeights:
    _, heads, per_head, _ = scores.shape
    scores, temperature = _before_temperature(scores, (heads, per_head, 1))
    product = scores.made_by("MatMul")
    queries, transposed = product.inputs
    keys = transposed.made_by("Transpose", perm=[0, 1, 3, 2]).inputs[0].shaped(*queries.shape)
    sources = _before_unit_length(queries), _before_unit_length(keys)
    channels, level = heads * per_head, sources[0].level
    joined = n.Join(sources, 2 * channels, level)
    return n.AttentionWeights((joined,), channels, level, heads, temperature, None)


def _before_unit_length(unit: Value) -> n.Node:
    rows, norms = unit.made_by("Div").inputs
    if norms.is_from("Expand"):
        norms = norms.made_by("Expand").inputs[0]
    length = _before_floor(norms).made_by("ReduceL2", keepdims=1)
    length.require(length.inputs[0] is rows and length.axes(1, 4) == [3], "is no norm of each row")
    return _by_head(rows.shaped(*unit.shape)).map()


def _by_head(rows: Value) -> Value:
    """The map behind N × heads × channels of a head × pixels."""
    source = rows.before_reshaping()
    source.map()
    batch, channels, height, width = source.shape
    rows.shaped(batch, rows.shape[1], channels // rows.shape[1], height * width)
    return source


def plainly_attended(result: Value, lifted: Lifted) -> n.Node:
    softmax, rows = result.before_reshaping().made_by("MatMul").inputs
    values = _by_head(rows)
    softmax.shaped(*rows.shape[:3], rows.shape[2])
    source = values.shaped(*result.shape).map()
    identity = np.eye(source.channels, dtype=np.float32)
    return n.Attend((source, _weights_at(softmax, lifted)), source.channels, source.level, identity)
