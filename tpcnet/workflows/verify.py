"""Holding a model against the FP32 reference, and naming the first layer that diverges."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tpcnet.backends import BACKENDS, Choice
from tpcnet.backends.model import Model
from tpcnet.compiler.cpu.target import Target, usable_targets
from tpcnet.core.files import StrPath
from tpcnet.core.pixels import run_on_images
from tpcnet.core.sources import ModelSource, locate
from tpcnet.errors import ModelError, require_torch
from tpcnet.graph import GraphInfo
from tpcnet.graph.session import Evaluator
from tpcnet.inference.enhancer import Enhancer
from tpcnet.media.pairs import photos_in
from tpcnet.media.photo import read_photo
from tpcnet.parity.findings import Enhance, Finding, judge_each
from tpcnet.parity.probes import Case, standard_cases, within_sizes
from tpcnet.workflows.arguments import Paths, as_count, as_paths, as_source, ignore, optional_path

if TYPE_CHECKING:
    from tpcnet.model import TPCNet


@dataclass(frozen=True)
class VerificationResult:
    model: Path
    choice: Choice | None  # None where no runtime was chosen, and the file was judged as written
    findings: list[Finding]
    culprit: str | None  # where the first failure comes from
    layers_in_int8: int | None  # how many the runtime really ran in INT8, if it tells

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    def __bool__(self) -> bool:
        """So that `assert verify(...)` can fail."""
        return self.passed


def verify(
    model: StrPath | None = None,
    *,
    images: Paths | None = None,
    weights: StrPath | None = None,
    quick: bool = False,
    backend: str = "auto",
    precision: str = "auto",
    device: str = "auto",
    threads: int | None = None,
    colour_space: str | None = None,
    output_gain: float | None = None,
    on_finding: Callable[[Finding], None] | None = None,
) -> VerificationResult:
    """Holds a model against the reference, on `images` or the sample photo: `tpcnet verify`.

    A result outside its gate is no error: see `passed`. `weights` is the checkpoint that the model
    was made from, if that is not the shipped one. `quick` leaves out the 1080p frame.
    """
    source = as_source("model", model, colour_space, output_gain)
    weights = optional_path("weights", weights)
    if weights:
        locate(weights).require_checkpoint()
    threads = None if threads is None else as_count("threads", threads)
    photos = [
        Case(str(file), read_photo(file).srgb(rounded=True)[None])
        for file in photos_in(as_paths("images", images))
    ]
    require_torch("verify")
    from tpcnet.parity.reference import reference_runner

    enhancer = None
    # With no runtime named, a file is judged as written: a graph with its FP16 really rounded, and
    # a library with all of its kernels that this CPU runs.
    if source.kind in ("onnx", "library") and backend == precision == device == "auto":
        opened = Model(source)
        subjects = _kernels_of(opened, threads) if opened.library else [_as_written(opened)]
    else:
        enhancer = Enhancer(
            source.path,
            backend,
            precision,
            threads,
            device=device,
            colour_space=source.colour_space,
            output_gain=source.output_gain,
        )
        opened, precision = enhancer.runner.model, enhancer.choice.precision
        enhance = partial(run_on_images, enhancer.runner, takes_bytes=opened.takes_bytes)
        subjects = [_Subject(enhance, precision)]

    reference, cases = _reference(source, weights, opened.info), _cases(opened, quick, photos)
    expect = partial(run_on_images, reference_runner(reference))
    # The reference takes most of the time, so all subjects share its results.
    expected = tee(
        (expect(case.images) if case.is_photo else None for case in cases), len(subjects)
    )
    findings = []
    for subject, wanted in zip(subjects, expected, strict=True):
        named = (replace(case, name=subject.label + case.name) for case in cases)
        results = map(subject.enhance, (case.images for case in cases))
        for finding in judge_each(named, results, wanted, subject.precision):
            findings.append(finding)
            (on_finding or ignore)(finding)
    layers = enhancer.runner.layers_in_int8() if enhancer and precision == "int8" else None
    failed = next((finding.case for finding in findings if not finding.passed), None)
    culprit = _culprit(opened, enhancer, reference, failed) if failed else None
    choice = enhancer.choice if enhancer else None
    return VerificationResult(source.path, choice, findings, culprit, layers)


class _Subject(NamedTuple):
    enhance: Enhance
    precision: str
    label: str = ""


def _as_written(model: Model) -> _Subject:
    return _Subject(Evaluator(model.graph).enhance, model.graph.info.precision)


def _kernels_of(model: Model, threads: int | None) -> list[_Subject]:
    BACKENDS["llvm"].precisions("cpu")  # raises where no library runs
    from tpcnet.backends.llvm.runner import FusedRunner

    def subject(target: Target) -> _Subject:
        enhance = partial(run_on_images, FusedRunner(model, target, threads))
        return _Subject(enhance, target.precision, f"{target.name}: ")

    has_bf16 = model.library is not None and "bf16" in model.library.precisions
    return [subject(target) for target in usable_targets() if has_bf16 or not target.bf16]


def _cases(model: Model, quick: bool, photos: list[Case]) -> list[Case]:
    cases = standard_cases(model.info.size if model.info else None, not quick, photos)
    if model.engine and not model.engine.info.size:
        # Each profile has kernels of its own, so each gets every case.
        profiles = model.engine.profiles
        return [each for at in profiles for each in within_sizes(cases, at.smallest, at.largest)]
    return cases


def _culprit(model: Model, enhancer: Enhancer | None, reference: "TPCNet", case: Case) -> str:
    from tpcnet.parity.divergence import SPREAD_OUT, first_divergence

    try:
        suspect = model.graph_in(enhancer.choice.precision) if enhancer else model.graph
    except ModelError as error:
        return f"no layer can be named: {error}"
    if where := first_divergence(suspect, reference, case.images):
        return str(where)
    return f"every layer is sound: {enhancer.choice} adds the error" if enhancer else SPREAD_OUT


def _reference(source: ModelSource, weights: Path | None, info: GraphInfo | None) -> "TPCNet":
    from tpcnet.model.checkpoint import load_checkpoint, weights_digest

    if info is None:
        return load_checkpoint(weights or source.path, source.colour_space, source.output_gain)
    config = info.config
    if weights:
        return load_checkpoint(weights, config.colour_space, config.output_gain)
    shipped = load_checkpoint(output_gain=config.output_gain)
    if weights_digest(shipped) != info.weights_sha256:
        raise ModelError(
            f"{source.path} was not made from the shipped weights; "
            "name its checkpoint with --weights"
        )
    return shipped
