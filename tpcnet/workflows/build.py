"""Checking, on the CPU, the graph that an engine is about to be built from."""

from tpcnet.core.sources import ModelSource
from tpcnet.graph import Graph
from tpcnet.parity.findings import Finding, enforce
from tpcnet.parity.probes import Case, full_size_cases, standard_cases
from tpcnet.workflows.stand_in import check_against_stand_in


def check_for_engine(
    lowered: Graph, given: Graph, source: ModelSource, largest: tuple[int, int], photos: list[Case]
) -> list[Finding]:
    """At the engine's largest size too. What the export has checked already is not run again."""
    fixed, changed = bool(given.info.size), lowered is not given
    if fixed and not changed:
        return []
    small = standard_cases(None, False, photos) if changed and not fixed else []
    cases = small + full_size_cases(largest, photos, fixed)
    in_fp32 = lowered.info.precision == "fp32"
    remedy = "use other weights" if in_fp32 else "build from an FP32 graph, in FP32"
    findings = check_against_stand_in(lowered, given, source, cases)
    return enforce(findings, "this graph", f"no engine was built, so {remedy}")
