"""Timing what users call, each against the bare model in the same run."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import av
import numpy as np

from tpcnet.core.pixels import Image, psnr
from tpcnet.core.sources import SAMPLE_PHOTO
from tpcnet.inference.enhancer import Enhancer
from tpcnet.media.batch import Batch
from tpcnet.media.ledger import Ledger
from tpcnet.media.photo import Photo, write_photo
from tpcnet.media.plan import plan
from tpcnet.parity.probes import dark_photo

_ROUNDS = 3
# Prints the command's own peak: the parent's account of its children starts from its own.
_MEASURED = (
    "import sys; from tpcnet.cli import main; from tpcnet.bench.worker import peak_memory; "
    "status = main(sys.argv[1:]); print('peak', peak_memory()); sys.exit(status)"
)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(*works: Callable[[], object]) -> list[float]:
    rounds = [list(map(seconds, works)) for _ in range(_ROUNDS)]
    return list(map(median, zip(*rounds, strict=True)))


def bare(enhancer: Enhancer, images: Iterable[Image]) -> None:
    for image in images:
        enhancer(image)


def folder(enhancer: Enhancer, place: Path) -> Iterator[str]:
    same = [dark_photo((400, 600), 0.5 + index / 20) for index in range(24)]
    varied = [dark_photo((304 + 9 * index, 720 - 11 * index)) for index in range(24)]
    for name, photos in (("same", same), ("varied", varied)):
        for index, photo in enumerate(photos):
            write_photo(Photo(photo), place / name / f"{index}.jpg")
    runs = (partial(_enhance, enhancer, place / name) for name in ("same", "varied"))
    alone, of_same, of_varied = in_turns(partial(bare, enhancer, same), *runs)
    yield f"folder of 400x600 JPEGs: {alone / of_same:.0%} of the bare model's throughput"
    pixels = sum(photo.size for photo in varied) / sum(photo.size for photo in same)
    yield f"folder of all different sizes: {pixels * of_same / of_varied:.0%} of that per pixel"


def video(enhancer: Enhancer, place: Path) -> Iterator[str]:
    scene, rng = dark_photo((720, 1280), 1.5), np.random.default_rng(0)
    noise = (rng.normal(0, 2, scene.shape[:2])[..., None] for _ in range(24))
    frames = [(scene + each).clip(0).round().astype(np.uint8) for each in noise]
    with av.open(place / "still.mp4", "w") as file:
        stream = file.add_stream("libx264", 25, {"crf": "18"}, width=1280, height=720)
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode(None))
    work = partial(_enhance, enhancer, place / "still.mp4")
    alone, whole = in_turns(partial(bare, enhancer, frames), work)
    yield f"720p H.264 video: {alone / whole:.0%} of the bare model's throughput"

    with av.open(place / "still.mp4") as file:
        decoded = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
    flicker = [
        np.diff([frame.mean() for frame in enhancer.frames(decoded, steady=steady)]).std()
        for steady in (False, True)
    ]
    yield (
        f"its flicker: {flicker[0]:.3f} levels frame by frame, {flicker[1]:.3f} steadied, "
        f"{flicker[0] / flicker[1]:.1f}x less"
    )


def tiles(enhancer: Enhancer, place: Path) -> Iterator[str]:
    choice = enhancer.choice
    whole, tiled = (
        Enhancer(None, choice.backend, choice.precision, device=choice.device, max_memory=limit)
        for limit in (16, 0.6)
    )
    dark, half_lit = dark_photo((2160, 3840)), dark_photo((2160, 3840), 10)
    half_lit[:, :1920] = 0
    for name, image in (("dark", dark), ("half black, half lit", half_lit)):
        expected, found = whole(image), tiled(image)
        steps = np.abs(np.diff((found - expected.astype(np.float32)).mean((0, 2))))
        yield (
            f"4K, {name}: tiles {psnr(found, expected):.1f} dB against the whole; "
            f"the difference steps by at most {steps.max():.2f} levels from column to column"
        )


def huge(enhancer: Enhancer, place: Path) -> Iterator[str]:
    frame = dark_photo((720, 1280))
    per_pixel = in_turns(partial(enhancer, frame))[0] / (720 * 1280)
    for height, width in ((3000, 4000), (4000, 6000), (8660, 11550)):
        write_photo(Photo(np.resize(dark_photo((400, width)), (height, width, 3))), place / "a.jpg")
        command = [sys.executable, "-c", _MEASURED, "enhance", "a.jpg", "-o", "b.jpg"]
        started = time.perf_counter()
        said = subprocess.run(command, cwd=place, check=True, capture_output=True, text=True).stdout
        taken, peak = time.perf_counter() - started, int(re.findall(r"peak (\d+)", said)[0])
        yield (
            f"{height * width / 1e6:.0f} MP JPEG, the whole process: {taken:.1f} s, "
            f"{taken / (height * width) / per_pixel:.2f}x 720p's time per pixel, "
            f"{peak / 1e9:.1f} GB"
        )


def process(enhancer: Enhancer, place: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "tpcnet", "enhance", str(SAMPLE_PHOTO), "-o", "a.jpg"]
    fresh = os.environ | {"TPCNET_CACHE": str(place / "cache")}
    run = partial(subprocess.run, command, cwd=place, env=fresh, check=True, capture_output=True)
    yield f"one 400x600 photo, the whole process: {seconds(run):.1f} s the first time"
    yield f"and {in_turns(run)[0]:.2f} s from then on"


def _enhance(enhancer: Enhancer, source: Path) -> None:
    output = source.parent / "enhanced"
    outcomes = Batch(enhancer, Ledger(output), overwrite=True).run(plan([source], output).tasks)
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        raise RuntimeError(errors[0])
