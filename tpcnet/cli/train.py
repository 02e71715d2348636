"""Train or fine-tune on paired folders. The same command again resumes a stopped run."""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tpcnet.cli.console import note, print_next, progress_bar
from tpcnet.cli.options import add_checkpoint_options, number, share
from tpcnet.core.config import PARTS, ModelConfig
from tpcnet.core.sources import DEFAULT_CHECKPOINT
from tpcnet.errors import TPCNetError, require_training_tools
from tpcnet.training.recipe import PRESETS

if TYPE_CHECKING:
    from tpcnet.training.progress import Progress

_RECIPE_OPTIONS = {
    "batch": number(int),
    "crop": number(int),
    "learning_rate": number(float),
    "seed": number(int, zero=True),
    "max_side": number(int),
    "validation_share": share,
    "made_share": share,
    "ssim": number(float, zero=True),
    "edge": number(float, zero=True),
    "perceptual": number(float, zero=True),
    "tint": number(float, zero=True),
    "peak_penalty": number(float, zero=True),
}
_LOG_EVERY_SECONDS = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", type=Path, metavar="DATA")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("runs/tpcnet"), help="default: %(default)s"
    )
    parser.add_argument(
        "--preset", choices=PRESETS, help="default: general, or finetune with --init"
    )
    parser.add_argument(
        "--init", metavar="CHECKPOINT", help="start from it; 'default' is the shipped one"
    )
    parser.add_argument(
        "--without", nargs="+", choices=PARTS, default=[], help="the paper's ablations"
    )
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=number(float), help="fit the schedule to this much time")
    length.add_argument("--steps", type=number(int))
    length.add_argument("--epochs", type=number(int))
    parser.add_argument(
        "--pause-after", type=number(float), metavar="MINUTES", help="save and exit"
    )
    parser.add_argument(
        "--save-every", type=number(float, zero=True), default=60, metavar="SECONDS"
    )
    parser.add_argument("--validations", type=number(int), default=5, help="how many in a run")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--precision", choices=("auto", "fp32", "bf16"), default="auto")
    parser.add_argument("--no-compile", action="store_true", help="start at once, and step slower")
    overrides = parser.add_argument_group("changes to the preset")
    for name, kind in _RECIPE_OPTIONS.items():
        overrides.add_argument(f"--{name.replace('_', '-')}", type=kind)
    add_checkpoint_options(parser)


def run(options: argparse.Namespace) -> None:
    if options.init and options.without:
        raise TPCNetError("a checkpoint fixes the network's parts; leave out --without or --init")
    if options.output_gain and not options.init:
        raise TPCNetError("--output-gain describes a checkpoint; give it with --init")
    require_training_tools("train")
    from tpcnet.model import load_checkpoint
    from tpcnet.training.job import Job
    from tpcnet.training.loop import train

    names = (*_RECIPE_OPTIONS, "minutes", "steps", "epochs")
    changes = {name: value for name in names if (value := getattr(options, name)) is not None}
    if options.made_share:
        changes["vary_scenes"] = True
    init = options.init and (
        DEFAULT_CHECKPOINT if options.init == "default" else Path(options.init)
    )
    job = Job(
        options.data,
        options.output,
        replace(PRESETS[options.preset or ("finetune" if init else "general")], **changes),
        ModelConfig(options.colour_space or "ycbcr", without=tuple(options.without)),
        init=init,
        init_model=load_checkpoint(init, options.colour_space, options.output_gain)
        if init
        else None,
        device=options.device,
        precision=options.precision,
        compiled=not options.no_compile,
        validations=options.validations,
        checkpoint_seconds=options.save_every,
        pause_after_minutes=options.pause_after,
    )
    with progress_bar(unit="step") as bar:
        last_logged = time.monotonic()

        def show(progress: "Progress") -> None:
            nonlocal last_logged
            loss = f"loss {progress.losses[-1][1]:.4f}" if progress.losses else ""
            if not bar.disable:
                bar.total = progress.total_steps
                bar.set_postfix_str(loss, refresh=False)
                bar.update(progress.step - bar.n)
            elif time.monotonic() - last_logged > _LOG_EVERY_SECONDS:
                note(f"step {progress.step} of {progress.total_steps}, {loss}")
                last_logged = time.monotonic()

        progress = train(job, show)
    if progress is None:
        return
    if progress.finished:
        print(f"trained {progress.step} steps in {progress.seconds / 60:.1f} minutes: {job.output}")
        print_next("tpcnet", "eval", job.data[0], "--model", job.weights_path("last"))
    else:
        print(f"paused at step {progress.step} of {progress.total_steps}; the same command resumes")
