"""Enhance photos, videos, or folders of them."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

from tpcnet.cli import live
from tpcnet.cli.console import note, progress_bar
from tpcnet.cli.options import add_enhancer_options, enhancer_settings, make_enhancer, number
from tpcnet.core.files import remove_abandoned_drafts
from tpcnet.errors import TPCNetError
from tpcnet.media.batch import Batch, Outcome
from tpcnet.media.formats import BY_SUFFIX
from tpcnet.media.ledger import Ledger
from tpcnet.media.plan import Plan, plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="files and folders; or one stream: -, a named pipe, rtsp://, http:// or /dev/video0",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("enhanced"),
        help="a folder (default: enhanced), or, for one input, a file; - sends a video as Y4M",
    )
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=[suffix[1:] for suffix in BY_SUFFIX],
        help="for the photos in an output folder; default: each one's own",
    )
    switches = {
        "--compare": "also write NAME.compare.jpg, before and after side by side",
        "--overwrite": "replace whatever is in the output folder",
        "--photos-only": "pass over the videos in folders",
        "--frame-by-frame": "do not smooth a video's exposure over time",
        "--live": "drop a pipe's frames that come too fast, as a camera's always are",
    }
    for name, text in switches.items():
        parser.add_argument(name, action="store_true", help=text)
    add_enhancer_options(parser)
    cluster = parser.add_argument_group("many machines that share the files")
    cluster.add_argument(
        "--ray", nargs="?", const="auto", metavar="ADDRESS", help="run on a Ray cluster"
    )
    cluster.add_argument("--workers", type=number(int), help="default: as many as fit")


def run(options: argparse.Namespace) -> int:
    if source := live.source_of(options):
        return live.run(source, options)
    started, inputs = time.monotonic(), list(map(Path, options.inputs))
    kind = options.format and BY_SUFFIX[f".{options.format}"]
    work = plan(inputs, options.output, kind, options.compare, not options.photos_only)
    remove_abandoned_drafts({task.output.parent for task in work.tasks})
    failed = skipped = 0
    for outcome in progress_bar(_outcomes(work, options), total=len(work.tasks), unit="file"):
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
        for output in work.tasks[0].outputs:
            print(f"{'wrote' if written else 'already done:'} {output}")
    return int(failed > 0)


def _outcomes(work: Plan, options: argparse.Namespace) -> Iterator[Outcome]:
    settings = {"overwrite": options.overwrite, "steady": not options.frame_by_frame}
    if options.ray:
        from tpcnet.media.cluster import run_on_ray

        yield from run_on_ray(
            work, enhancer_settings(options), options.ray, options.workers, settings
        )
        return
    if options.workers:
        raise TPCNetError("--workers is for --ray; on one machine, use --threads")
    bars = []

    def on_frame(done: int, total: int | None) -> None:
        if done == 1:
            bars.append(progress_bar(total=total, unit="frame"))
        bars[-1].update()

    ledger = Ledger(work.folder) if work.folder else None
    batch = Batch(make_enhancer(options), ledger, **settings)
    for outcome in batch.run(work.tasks, on_frame):
        while bars:
            bars.pop().close()
        yield outcome
