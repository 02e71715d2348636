"""Check and time every usable backend and precision on this machine, and write a report."""

import argparse
from pathlib import Path

from tpcnet.backends import BACKENDS, DEVICES, PLACES, devices_meant_by
from tpcnet.cli.console import note, print_table
from tpcnet.cli.options import number
from tpcnet.core.files import check_output, write_json
from tpcnet.errors import UnavailableError
from tpcnet.workflows.check import TIMEOUT_SECONDS, check
from tpcnet.workflows.check.report import Report, Row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("auto", *DEVICES), default="auto", help="default: all")
    parser.add_argument("--backend", choices=BACKENDS, action="append", help="default: all")
    parser.add_argument(
        "--json",
        type=Path,
        default=Path("tpcnet-check.json"),
        metavar="PATH",
        help="the report; default: %(default)s",
    )
    parser.add_argument(
        "--timeout",
        type=number(float),
        default=TIMEOUT_SECONDS,
        metavar="SECONDS",
        help="a row that takes longer counts as hung; default: %(default)g",
    )


def run(options: argparse.Namespace) -> int:
    check_output(options.json)
    backends, devices = options.backend or BACKENDS, devices_meant_by(options.device)
    places = [(name, device) for name, device in PLACES if name in backends and device in devices]
    if not places:
        raise UnavailableError(
            f"{' or '.join(backends)} does not run on {options.device}; leave out the device"
        )

    def on_row(report: Report) -> None:
        note(f"{_title(report.rows[-1])}: {report.rows[-1].outcome}")
        write_json(options.json, report.record())  # a bad driver can freeze the whole machine

    report = check(places, options.timeout, on_row)
    write_json(options.json, report.record())
    _print(report)
    print(f"wrote {options.json}" + ("" if report.passed else "; attach it to a bug report"))
    return 0 if report.passed else 1


def _print(report: Report) -> None:
    facts = [[name, str(value)] for name, value in report.machine.items() if value is not None]
    print_table(facts, text_columns=2)
    heading = ["", "frame", "outcome", "parity", "start-up s", "median ms"]
    print_table([heading, *map(_cells, report.rows)], text_columns=3)
    for row in report.rows:
        if row.reason:
            print(f"{_title(row)}: {row.reason}")
    passed = sum(row.outcome == "ok" for row in report.rows)
    skipped = sum(row.outcome == "skipped" for row in report.rows)
    failed = sum(row.is_failure for row in report.rows)
    verdict = "passed" if report.passed else "FAILED" if failed else "NOTHING COULD BE CHECKED"
    print(f"{verdict}: {passed} ok, {failed} failed, {skipped} skipped, in {report.seconds:.0f} s")


def _title(row: Row) -> str:
    return f"{row.subject}, {row.frame}" if row.frame else row.subject


def _cells(row: Row) -> list[str]:
    parity, times = row.parity, row.times
    return [
        row.subject,
        str(row.frame or ""),
        row.outcome.upper() if row.is_failure else row.outcome,
        f"{parity.psnr:.1f} dB, {parity.largest:.0e}" if parity else "",
        *([f"{times.start_up_seconds:.1f}", f"{times.median_ms:.1f}"] if times else ["", ""]),
    ]
