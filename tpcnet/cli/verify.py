"""Hold a model against the FP32 reference, and name the first layer that diverges."""

import argparse
from pathlib import Path

from tpcnet.cli.options import add_runtime_options, arguments_for
from tpcnet.core.sources import DEFAULT_CHECKPOINT
from tpcnet.parity.findings import Finding
from tpcnet.parity.gates import describe_gate
from tpcnet.workflows.verify import verify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", type=Path, metavar="MODEL", help="default: the shipped one"
    )
    parser.add_argument("--images", nargs="+", type=Path, default=[], help="photos or folders")
    parser.add_argument("--weights", type=Path, help="the checkpoint that a graph was made from")
    parser.add_argument("--quick", action="store_true", help="leave out the 1080p frame")
    add_runtime_options(parser)


def run(options: argparse.Namespace) -> int:
    headed = set()

    def show(finding: Finding) -> None:
        if finding.precision not in headed:
            headed.add(finding.precision)
            gate = describe_gate(finding.precision)
            print(f"{options.model or DEFAULT_CHECKPOINT}, by the {gate}:")
        print(f"  {finding}", flush=True)

    result = verify(**arguments_for(verify, options), on_finding=show)
    if result.choice and result.choice.precision == "int8":
        said = "it does not say" if result.layers_in_int8 is None else result.layers_in_int8
        print(f"layers that {result.choice.backend} ran in INT8: {said}")
    if result.passed:
        print("passed")
        return 0
    print(result.culprit)
    print(f"FAILED on {sum(not each.passed for each in result.findings)} of {len(result.findings)}")
    return 1
