"""Enhance JPEG and PNG photos, or folders of them."""

import argparse
import time
from pathlib import Path

from tpcnet.cli.console import note, progress_bar
from tpcnet.cli.options import add_enhancer_options, make_enhancer
from tpcnet.media import batch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("enhanced"),
        help="a folder (default: enhanced), or, for one photo, a .jpg or .png file",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace whatever is in the output folder"
    )
    add_enhancer_options(parser)


def run(options: argparse.Namespace) -> int:
    started = time.monotonic()
    work = batch.plan(options.inputs, options.output)
    outcomes = batch.run(work, make_enhancer(options), options.overwrite)
    failed = skipped = 0
    for outcome in progress_bar(outcomes, total=len(work.tasks), unit="photo"):
        if outcome.error:
            note(f"error: {outcome.error}")
        failed += bool(outcome.error)
        skipped += outcome.already_done
    written = len(work.tasks) - failed - skipped
    if len(work.tasks) > 1:
        counts = {"enhanced": written, "already done": skipped, "failed": failed}
        summary = ", ".join(f"{count} {label}" for label, count in counts.items() if count)
        print(f"{summary}, in {time.monotonic() - started:.1f} s: {options.output}")
    elif not failed:
        print(f"{'wrote' if written else 'already done:'} {work.tasks[0].output}")
    return int(failed > 0)
