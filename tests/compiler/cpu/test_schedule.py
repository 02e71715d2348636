"""The schedule by itself, played through with row numbers in place of pixels."""

import pytest

from tpcnet.compiler.cpu.lowering import Lowered
from tpcnet.compiler.cpu.schedule import schedule
from tpcnet.compiler.cpu.target import TARGETS
from tpcnet.compiler.program import Program

HEIGHT = 256


@pytest.fixture(scope="module")
def scheduled(graph):
    return schedule(Lowered(Program(graph), TARGETS[0]).steps)


def test_the_shipped_network_keeps_its_steps_stages_and_halos(scheduled):
    """A change to these changes the speed: measure it, and update docs/compiler.md."""
    stages, _ = scheduled
    assert (sum(len(stage.steps) for stage in stages), len(stages)) == (345, 12)
    assert max(max(halo) for stage in stages for halo in stage.halos().values()) == 48


@pytest.mark.parametrize(("top", "bottom"), [(0, HEIGHT), (0, 32), (104, 136), (224, HEIGHT)])
def test_each_row_that_a_step_reads_is_made_already_and_not_yet_overwritten(top, bottom, scheduled):
    stages, wholes = scheduled
    for stage in stages:
        halos, held = stage.halos(), {tensor: {} for tensor in stage.lags}
        for time in range(2 * HEIGHT):
            for step in stage.steps:
                output, line = step.output, time - stage.lags[step.output]
                above, below = halos[output]
                wanted = max(0, top - above) <= line < min(HEIGHT, bottom + below)
                if not wanted or line % (1 << output.level):
                    continue
                for read in step.reads:
                    if (tensor := read.tensor) not in held:
                        assert tensor in wholes
                    elif 0 <= line + read.offset < HEIGHT:
                        row = line + read.offset >> tensor.level
                        assert held[tensor][row % stage.rings.get(tensor, HEIGHT)] == row
                row = line >> output.level
                held[output][row % stage.rings.get(output, HEIGHT)] = row
        for tensor in held.keys() & wholes:
            assert held[tensor].keys() >= set(range(top >> tensor.level, bottom >> tensor.level))
