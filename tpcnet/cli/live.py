"""`tpcnet enhance` from a pipe, an address or a camera, or into a pipe."""

import argparse
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tpcnet.cli.console import note, progress_bar
from tpcnet.cli.options import make_enhancer
from tpcnet.core.files import check_output
from tpcnet.errors import TPCNetError
from tpcnet.media.formats import VIDEO_CONTAINERS, is_video
from tpcnet.media.live_source import STANDARD_STREAM, LiveSource


def source_of(options: argparse.Namespace) -> LiveSource | None:
    """None where the command is about files alone."""
    output, sources = options.output, list(map(LiveSource.named_by, options.inputs))
    is_standard_output = str(output) == STANDARD_STREAM
    into_pipe = is_standard_output or output.is_fifo()
    if not (any(sources) or into_pipe):
        if options.live:
            raise TPCNetError("--live is for pipes; leave it out")
        return None
    if len(sources) > 1 or not (sources[0] or is_video(Path(options.inputs[0]))):
        raise TPCNetError("a pipe carries one video; give one, or give -o a folder")
    if not into_pipe and (not is_video(output) or output.is_dir()):
        suffixes = ", ".join(VIDEO_CONTAINERS)
        raise TPCNetError(f"for a stream, give -o - for Y4M, or a name that ends in {suffixes}")
    if options.format or options.compare or options.ray or options.workers:
        raise TPCNetError("--format, --compare, --ray and --workers are for files; leave them out")
    if is_standard_output and sys.stdout.isatty():
        raise TPCNetError("-o - writes video; pipe it into a player, as in: | ffplay -")
    if options.inputs == [STANDARD_STREAM]:
        if sys.stdin.isatty():
            raise TPCNetError("- reads video; pipe it in, as in: ffmpeg ... -f yuv4mpegpipe - |")
        check_output(output, [Path("/dev/stdin")])
    return sources[0] or LiveSource.of_file(Path(options.inputs[0]))


def run(source: LiveSource, options: argparse.Namespace) -> int:
    from tpcnet.media.live import enhance_live

    enhancer = make_enhancer(options)
    with _stopping_on_signals() as stop, progress_bar(unit="frame") as bar:
        outcome = enhance_live(
            source,
            options.output,
            enhancer,
            stop,
            steady=not options.frame_by_frame,
            drops=options.live,
            on_frame=bar.update,
        )
    summary = f"enhanced {outcome.enhanced} frames"
    summary += f"; dropped {outcome.dropped} to keep up" * bool(outcome.dropped)
    summary += f"; could not decode {outcome.undecodable} packets" * bool(outcome.undecodable)
    note(summary)
    if outcome.error:
        raise outcome.error
    return 130 * stop.is_set()


@contextmanager
def _stopping_on_signals() -> Iterator[threading.Event]:
    """The first lets the file be finished. A second ends the process, wherever it waits."""
    stop = threading.Event()

    def ask_to_stop(number: int, _frame: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)

    before = {each: signal.signal(each, ask_to_stop) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
