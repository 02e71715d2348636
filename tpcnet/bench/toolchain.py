"""Timing what developers call: the C++ library, export and a training step."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from tpcnet.bench.interfaces import in_turns, seconds
from tpcnet.core.sources import DEFAULT_GRAPH
from tpcnet.graph import load_graph
from tpcnet.graph.interface import with_uint8_ends
from tpcnet.inference.enhancer import Enhancer
from tpcnet.parity.probes import dark_photo

_REPOSITORY = Path(__file__).parents[2]
_TPCNET = (sys.executable, "-m", "tpcnet")
_WARM_UPS, _ROUNDS = 2, 7


def cpp(enhancer: Enhancer, place: Path) -> Iterator[str]:
    run = partial(subprocess.run, cwd=place, check=True, capture_output=True)
    engines = _REPOSITORY / "engines"
    run(["cmake", "-S", engines, "-B", ".", f"-DPython3_EXECUTABLE={sys.executable}"])
    run(["cmake", "--build", ".", "--parallel"])
    linking = [f"-I{engines / 'include'}", "-L.", "-ltpcnet", f"-Wl,-rpath,{place}"]
    run(["c++", "-std=c++17", _REPOSITORY / "benchmarks/time_calls.cpp", *linking, "-o", "time"])
    run([*_TPCNET, "build", DEFAULT_GRAPH, "--device", "cpu", "-o", "model.so"])
    with_uint8_ends(load_graph(DEFAULT_GRAPH)).save(place / "model.onnx")
    for height, width in ((213, 321), (540, 960)):
        (photo := dark_photo((height, width))).tofile(place / "pixels")
        with ExitStack() as stack:
            calls = {"Python": partial(seconds, partial(enhancer, photo))}
            for model in ("model.so", "model.onnx"):
                for precision in dict.fromkeys((enhancer.choice.precision, "fp32")):
                    command = ["./time", model, str(height), str(width), precision, "pixels"]
                    pipe = subprocess.PIPE
                    program = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, cwd=place)
                    calls[f"{model} {precision}"] = partial(_ask, stack.enter_context(program))
            rounds = [[call() for call in calls.values()] for _ in range(_WARM_UPS + _ROUNDS)]
        python, *others = map(median, zip(*rounds[_WARM_UPS:], strict=True))
        ratios = zip(list(calls)[1:], others, strict=True)
        said = ", ".join(f"{name} {taken / python:.2f}x" for name, taken in ratios)
        yield f"C++ at {height}x{width}, as a multiple of Python's {python * 1e3:.0f} ms: {said}"


def export(enhancer: Enhancer, place: Path) -> Iterator[str]:
    fresh = os.environ | {"TPCNET_CACHE": str(place / "cache")}
    run = partial(subprocess.run, cwd=place, env=fresh, check=True, capture_output=True)
    for name, options in (
        ("export, the first time for a checkpoint", ["export"]),
        ("export again, with --uint8", ["export", "--uint8"]),
        ("build --device cpu", ["build", "--device", "cpu"]),
    ):
        yield f"{name}: {seconds(partial(run, [*_TPCNET, *options])):.0f} s"


def training(enhancer: Enhancer, place: Path) -> Iterator[str]:
    import torch

    from tpcnet.core.hardware import cpu_has_bf16
    from tpcnet.core.pixels import to_network
    from tpcnet.model import load_checkpoint
    from tpcnet.training.learner import Learner
    from tpcnet.training.recipe import Recipe

    recipe, device = Recipe(), torch.device("cpu")
    crop = to_network(dark_photo((recipe.crop, recipe.crop))[None])
    dark = torch.from_numpy(crop).repeat(recipe.batch, 1, 1, 1)
    learners = (
        Learner(load_checkpoint(), recipe, device, bf16=cpu_has_bf16(), compiled=compiled)
        for compiled in (True, False)
    )
    steps = [partial(each.step, dark, (6 * dark).clamp(max=1), 0, 1e-5) for each in learners]
    in_turns(*steps)  # it compiles
    compiled, eager = in_turns(*steps)
    yield (
        f"a training step on the CPU, {recipe.batch} crops of {recipe.crop}: {compiled:.2f} s "
        f"compiled, {eager / compiled:.1f}x as fast as with --no-compile"
    )


def _ask(program: "subprocess.Popen[bytes]") -> float:
    assert program.stdin and program.stdout
    program.stdin.write(b"\n")
    return float(program.stdout.readline())
