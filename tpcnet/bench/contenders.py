"""The ways to run the network that a benchmark compares."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tpcnet.backends import BACKENDS, PLACES, Choice, devices_meant_by
from tpcnet.backends.adapter import OnnxRunner
from tpcnet.backends.contract import Runner
from tpcnet.backends.devices import require_hardware
from tpcnet.backends.model import Model
from tpcnet.backends.onnxruntime import OrtSession
from tpcnet.core.pixels import Image, from_unit, run_on_images
from tpcnet.core.sources import ModelSource
from tpcnet.errors import UnavailableError, require_export_tools
from tpcnet.export.traced import graph_for, traced
from tpcnet.graph.blocked import with_equal_shapes
from tpcnet.inference.enhancer import Enhancer

Variant = Literal[
    "reference", "reference, compiled", "plain export", "export for any target", "tpcnet"
]

OURS = ("tpcnet", "export for any target")


@dataclass(frozen=True)
class Contender:
    variant: Variant
    choice: Choice

    @property
    def is_stock(self) -> bool:
        return self.variant not in OURS


@dataclass(frozen=True)
class Setup:
    checkpoint: ModelSource
    graph: Path | None = None  # an export of that checkpoint, for the ONNX runtimes
    threads: int | None = None


def usable(
    backends: list[str],
    only_on: str,
    compiled: bool,
    int8: bool,
    on_unusable: Callable[[str], None],
) -> Iterator[Contender]:
    """Every usable backend at every precision. A backend that was named must be usable."""
    reasons, found = {}, set()
    for name, device in PLACES:
        if (backends and name not in backends) or device not in devices_meant_by(only_on):
            continue
        try:
            precisions = BACKENDS[name].precisions(device)
            if not backends:
                require_hardware(name, device)
        except UnavailableError as error:
            reasons[name] = f"{name} on {device} is not usable: {error}"
            on_unusable(reasons[name])
            continue
        found.add(name)
        variants: list[Variant] = []
        if not BACKENDS[name].runs_graphs:
            variants += ["reference", "reference, compiled"] if compiled else ["reference"]
        elif BACKENDS[name].runs_stock_graphs:
            variants += _plain_export(name, on_unusable)
        variants.append("tpcnet")
        variants += ["export for any target"] if name == "onnxruntime" else []
        for variant in variants:
            # Stock INT8 is far outside its gate, and ours needs the shipped weights' ranges.
            offered = [
                each for each in precisions if each != "int8" or (int8 and variant == "tpcnet")
            ]
            yield from (Contender(variant, Choice(name, device, each)) for each in offered)
    for name in set(backends) - found:
        raise UnavailableError(reasons.get(name, f"{name} does not run on {only_on}"))
    if not found:
        raise UnavailableError("\n  ".join(["nothing can be timed here:", *reasons.values()]))


def _plain_export(backend: str, on_unusable: Callable[[str], None]) -> list[Variant]:
    try:
        require_export_tools("the plain export")
    except UnavailableError as error:
        on_unusable(f"{backend} has no stock row, so the best stock path may be missing: {error}")
        return []
    return ["plain export"]


def prepare(contender: Contender, setup: Setup) -> tuple[Callable[[Image], Image], Runner]:
    """The whole call from array to array, as a user makes it, and the runner behind it."""
    choice, source = contender.choice, setup.checkpoint
    if contender.variant == "tpcnet":
        graph = setup.graph if BACKENDS[choice.backend].runs_graphs else None
        unrecorded = {"colour_space": source.colour_space, "output_gain": source.output_gain}
        enhancer = Enhancer(
            graph or source.path,
            choice.backend,
            choice.precision,
            setup.threads,
            device=choice.device,
            **{} if graph else unrecorded,  # type: ignore[arg-type]
        )
        return enhancer, enhancer.runner
    if contender.variant == "plain export":
        runner = choice.load(Model(source, traced(source, plain=True)), setup.threads)
    elif contender.variant == "export for any target":  # as written; our backend lowers it further
        model = Model(source, with_equal_shapes(graph_for(source)))
        runner = OnnxRunner(model, choice, lambda graph: OrtSession(graph, setup.threads))
    else:
        runner = _stock_torch(contender, setup)
    return lambda image: from_unit(run_on_images(runner, image[None]), image.dtype)[0], runner


def _stock_torch(contender: Contender, setup: Setup) -> Runner:
    """As a capable user would run the reference: autocast, channels-last, Inductor's best."""
    import torch

    from tpcnet.backends.torch_runners import DTYPES, runner_for
    from tpcnet.model.checkpoint import load_source

    choice, source = contender.choice, setup.checkpoint
    network = load_source(source)
    network.requires_grad_(False)
    if choice.precision != "fp32":
        autocast = torch.autocast(choice.device, DTYPES[choice.precision], cache_enabled=False)
        network.forward = autocast(network.forward)  # type: ignore[method-assign]
    if contender.variant == "reference, compiled":
        tuning = {"max_autotune": True} if choice.device == "cuda" else {"freezing": True}
        network.compile(dynamic=False, options=tuning)
    return runner_for(network, Model(source), choice, setup.threads)
