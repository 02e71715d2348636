"""Train or fine-tune on paired folders. The same command again resumes a stopped run."""

import argparse
import time
from pathlib import Path

from tpcnet.cli.console import note, print_next, progress_bar
from tpcnet.cli.options import add_checkpoint_options, arguments_for, number, share
from tpcnet.core.config import PARTS
from tpcnet.training.progress import Progress
from tpcnet.training.recipe import PRESETS, RETIRED_PRESETS
from tpcnet.training.train import DEFAULT_RUN, TRAINING_DEVICES, TRAINING_PRECISIONS, train

_RECIPE_OPTIONS = {
    "batch": number(int),
    "crop": number(int),
    "learning_rate": number(float),
    "seed": number(int, zero=True),
    "max_side": number(int),
    "validation_share": share,
    "made_share": share,
    "photo_share": share,
    "ssim": number(float, zero=True),
    "edge": number(float, zero=True),
    "perceptual": number(float, zero=True),
    "tint": number(float, zero=True),
    "peak_penalty": number(float, zero=True),
}
_LOG_EVERY_SECONDS = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", type=Path, metavar="DATA")
    parser.add_argument(
        "--photos",
        action="append",
        type=Path,
        metavar="FOLDER",
        help="unpaired photos, to learn to lift their shadows",
    )
    parser.add_argument(
        "-o", "--output", type=Path, default=DEFAULT_RUN, help="default: %(default)s"
    )
    parser.add_argument(
        "--preset",
        choices=[*PRESETS, *RETIRED_PRESETS],
        metavar=f"{{{','.join(PRESETS)}}}",
        help="default: general, or finetune with --init",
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
        "--wall-clock", action="store_true", help="count starting and validating in --minutes"
    )
    parser.add_argument(
        "--pause-after", type=number(float), metavar="MINUTES", help="save and exit"
    )
    parser.add_argument(
        "--save-every", type=number(float, zero=True), default=60, metavar="SECONDS"
    )
    parser.add_argument("--validations", type=number(int), default=5, help="how many in a run")
    parser.add_argument("--device", choices=TRAINING_DEVICES, default="auto")
    parser.add_argument("--precision", choices=TRAINING_PRECISIONS, default="auto")
    parser.add_argument("--no-compile", action="store_true", help="start at once, and step slower")
    parser.add_argument(
        "--no-cuda-graph",
        dest="cuda_graph",
        action="store_false",
        help="launch each kernel by itself",
    )
    overrides = parser.add_argument_group("changes to the preset")
    for name, kind in _RECIPE_OPTIONS.items():
        overrides.add_argument(f"--{name.replace('_', '-')}", type=kind)
    add_checkpoint_options(parser)


def run(options: argparse.Namespace) -> None:
    with progress_bar(unit="step") as bar:
        started = time.monotonic()
        logged: tuple[int, float] | None = None  # the step and the seconds of the last line

        def show(progress: Progress) -> None:
            nonlocal logged
            loss = f"loss {progress.losses[-1][1]:.4f}" if progress.losses else ""
            if not bar.disable:
                bar.total = progress.total_steps
                bar.set_postfix_str(loss, refresh=False)
                bar.update(progress.step - bar.n)
            elif logged is None:
                note(f"step {progress.step} done {time.monotonic() - started:.0f} s after starting")
                logged = progress.step, progress.seconds
            elif progress.seconds - logged[1] > _LOG_EVERY_SECONDS:
                speed = (progress.step - logged[0]) / (progress.seconds - logged[1])
                note(f"step {progress.step} of {progress.total_steps}, {speed:.3g} steps/s, {loss}")
                logged = progress.step, progress.seconds

        arguments = arguments_for(train, options)
        result = train(**arguments, compile=not options.no_compile, on_step=show)
    if not result.is_leader:
        return
    progress = result.progress
    if progress.finished:
        minutes = progress.seconds / 60
        print(f"trained {progress.step} steps in {minutes:.1f} minutes: {options.output}")
        if options.data[0].is_dir():  # eval reads no archives
            print_next("tpcnet", "eval", options.data[0], "--model", result.last)
    else:
        print(f"paused at step {progress.step} of {progress.total_steps}; the same command resumes")
