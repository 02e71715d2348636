"""The Triton code that is the same for every graph: the frame's ends, and finishing statistics.

Generated kernels see this module's names. Triton reads annotations, so only constants have them.
"""
# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201, ANN202

import triton
import triton.language as tl

from tpcnet.compiler.gpu.frame import Word
from tpcnet.core.config import ATTENTION_NORM_FLOOR

IS_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)

_SOURCE, _TARGET, _HEIGHT, _WIDTH, _IS_BYTES, _IS_INTERLEAVED, _SHARES, _NOT_FINITE = (
    tl.constexpr(int(word)) for word in Word
)
_NORM_FLOOR = tl.constexpr(ATTENTION_NORM_FLOOR)
_PARTS_AT_ONCE = tl.constexpr(256)


@triton.jit
def tanh(value):
    """The GPU's own instruction, which is as exact as FP16. The interpreter has no assembler."""
    if IS_INTERPRETED:
        return exact_tanh(value)
    else:
        return tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=r,r", [value], tl.float32, is_pure=True, pack=1
        )


@triton.jit
def settled(value):
    """Hides how it was made. Otherwise Triton rearranges each of its loads for the tensor cores."""
    if IS_INTERPRETED:
        return value
    else:
        return tl.inline_asm_elementwise(
            "mov.b32 $0, $1;",
            "=r,r",
            [value],
            value.dtype,
            is_pure=False,
            pack=32 // value.dtype.primitive_bitwidth,
        )


@triton.jit
def exact_tanh(value):
    return 1 - 2 / (1 + tl.exp(2 * value))


@triton.jit
def atan(value):
    """Newton's method on sin(a) = t·cos(a), for t within ±1. The interpreter has no libdevice."""
    is_steep = tl.abs(value) > 1
    slope = tl.where(is_steep, 1 / value, value)
    angle = slope / (1 + 0.28 * slope * slope)
    sine, cosine = tl.sin(angle), tl.cos(angle)
    angle -= (sine - slope * cosine) / (cosine + slope * sine)
    return tl.where(is_steep, tl.where(value > 0, 1.5707963268, -1.5707963268) - angle, angle)


@triton.jit
def power(base, exponent):
    size = tl.where(exponent == 0, 1.0, tl.exp(exponent * tl.log(tl.abs(base))))
    half = exponent / 2
    sign = tl.where(tl.floor(half) == half, 1.0, -1.0)
    return tl.where(
        base < 0, tl.where(tl.floor(exponent) == exponent, sign * size, float("nan")), size
    )


@triton.jit
def _places(frame, image, rows, columns):
    """Of the pixels' first channel in the caller's array; the step to the next; which are there."""
    height, width = tl.load(frame + _HEIGHT), tl.load(frame + _WIDTH)
    is_interleaved = tl.load(frame + _IS_INTERLEAVED) != 0
    pixels = rows * width + columns
    first = 3 * image * height * width + pixels * tl.where(is_interleaved, 3, 1)
    return first, tl.where(is_interleaved, 1, height * width), (rows < height) & (columns < width)


@triton.jit
def read_image(frame, image, rows, columns, channel: tl.constexpr):
    first, step, inside = _places(frame, image, rows, columns)
    address, places = tl.load(frame + _SOURCE), first + channel * step
    if tl.load(frame + _IS_BYTES) != 0:
        value = tl.load(address.to(tl.pointer_type(tl.uint8)) + places, inside, 0) / 255.0
    else:
        value = tl.load(address.to(tl.pointer_type(tl.float32)) + places, inside, 0.0)
    return value


@triton.jit
def write_image(frame, image, rows, columns, red, green, blue):
    first, step, inside = _places(frame, image, rows, columns)
    # Every program that writes here writes the same, so their order does not matter.
    is_bad = inside & ~(tl.abs(red) + tl.abs(green) + tl.abs(blue) < float("inf"))
    tl.store(frame + _NOT_FINITE + 0 * rows, 1, is_bad)
    _write_channel(frame, first, inside, red)
    _write_channel(frame, first + step, inside, green)
    _write_channel(frame, first + 2 * step, inside, blue)


@triton.jit
def _write_channel(frame, places, inside, value):
    address = tl.load(frame + _TARGET)
    if tl.load(frame + _IS_INTERLEAVED) != 0:
        value = tl.where(value > 1, 1.0, tl.where(value < 0, 0.0, value))
    if tl.load(frame + _IS_BYTES) != 0:
        levels = (value * 255 + 0.5).to(tl.uint8)
        tl.store(address.to(tl.pointer_type(tl.uint8)) + places, levels, inside)
    else:
        tl.store(address.to(tl.pointer_type(tl.float32)) + places, value, inside)


@triton.jit
def _shared(own, places, is_real, is_owner, frame, shared, length):
    """held + mix·(own − held), where the frame asks for it. `shared` is held, mix and measured."""
    is_asked = is_real & (tl.load(frame + _SHARES) != 0)
    tl.store(shared + 2 * length + places, own, is_asked & is_owner)
    held = tl.load(shared + places, is_asked, 0.0)
    mix = tl.load(shared + length + places, is_asked, 1.0)
    return tl.where(mix == 0, held, held * (1 - mix) + own * mix)


@triton.jit(do_not_specialize=["start", "length", "parts", "pixels"])
def finish_moments(moments, partial, frame, shared, start, length, parts, pixels, epsilon):
    """One program for each image."""
    image, pair = tl.program_id(1), tl.arange(0, 2)
    sums = partial.to(tl.pointer_type(tl.float64)) + image.to(tl.int64) * parts * 2
    totals, done = tl.zeros([2], tl.float64), 0
    while done < parts:
        part = done + tl.arange(0, _PARTS_AT_ONCE)[:, None]
        totals += tl.sum(tl.load(sums + 2 * part + pair[None, :], part < parts, 0.0), 0)
        done += _PARTS_AT_ONCE
    mean, mean_square = tl.split(totals / pixels.to(tl.float64))
    deviation = tl.sqrt_rn(tl.maximum((mean_square - mean * mean).to(tl.float32), 0.0) + epsilon)
    own = tl.where(pair == 0, mean.to(tl.float32), deviation)
    used = _shared(own, start + pair, pair < 2, pair < 2, frame, shared, length)
    tl.store(moments + 2 * image + pair, used)


@triton.jit(do_not_specialize=["start", "length", "parts", "head_size", "matrix_side"])
def finish_attention(
    weights,
    partial,
    frame,
    shared,
    start,
    length,
    parts,
    temperatures,
    head_size,
    matrix_side,
    side: tl.constexpr,
):
    """One program for each query and image. It writes that query's column of the weights."""
    query, image, channels = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.num_programs(0)
    in_band = side // head_size * head_size
    bands, place = (channels + in_band - 1) // in_band, query % in_band
    lanes = tl.arange(0, side)
    is_key = lanes // head_size == place // head_size
    keys = query - place + lanes

    products = tl.zeros([_PARTS_AT_ONCE, side], tl.float32)
    query_squares, key_squares, done = products, products, 0
    while done < parts:
        part = done + tl.arange(0, _PARTS_AT_ONCE)[:, None]
        program = (image * parts + part) * bands + query // in_band
        sums = partial + program * (side * (side + 2)) + lanes[None, :]
        products += tl.load(sums + place * side, part < parts, 0.0)
        query_squares += tl.load(sums + side * side, part < parts, 0.0)
        key_squares += tl.load(sums + side * (side + 1), part < parts, 0.0)
        done += _PARTS_AT_ONCE

    # In the vector: each query's products with its head's keys, and then all the squares.
    row, squares = start + query * head_size + lanes % head_size, start + channels * head_size
    is_own = lanes == place
    cross = _shared(tl.sum(products, 0), row, is_key, is_key, frame, shared, length)
    own = _shared(tl.sum(query_squares, 0), squares + keys, is_own, is_own, frame, shared, length)
    other = _shared(
        tl.sum(key_squares, 0), squares + channels + keys, is_key, is_own, frame, shared, length
    )
    query_norm = tl.maximum(tl.sqrt_rn(tl.sum(tl.where(is_own, own, 0.0))), _NORM_FLOOR)
    cosines = cross / query_norm / tl.maximum(tl.sqrt_rn(other), _NORM_FLOOR)
    scores = tl.where(is_key, cosines * tl.load(temperatures + query), -float("inf"))
    raised = tl.exp(scores - tl.max(scores))
    column = weights + (image * matrix_side + keys) * matrix_side + query
    tl.store(column, raised / tl.sum(raised), is_key)
