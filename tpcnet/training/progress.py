"""How far a run has come."""

import math
from dataclasses import dataclass, field
from pathlib import Path

_MOST_STEPS = 2**53  # the schedule computes with them as floats


@dataclass
class Progress:
    step: int = 0
    total_steps: int = 0
    seconds: float = 0.0
    losses: list[tuple[int, float]] = field(default_factory=list)  # a step, and the mean loss
    validations: list[dict[str, float]] = field(default_factory=list)  # "step", then PSNRs

    def __post_init__(self) -> None:
        if not (0 <= self.step <= self.total_steps <= _MOST_STEPS and 0 <= self.seconds < math.inf):
            raise ValueError("its steps or seconds are impossible")
        steps: list[float] = [step for step, _ in self.losses]
        steps += [scores.get("step", -1) for scores in self.validations]
        if not all(0 <= step <= self.step for step in steps):
            raise ValueError("each loss and validation needs a step that the run has reached")
        if len(set(map(len, self.validations))) > 1:
            raise ValueError("its validations differ in their number of scores")

    @property
    def finished(self) -> bool:
        return self.step >= self.total_steps


@dataclass(frozen=True)
class TrainingResult:
    last: Path  # the newest weights
    best: Path | None  # the best in validation, once there has been one
    progress: Progress
    is_leader: bool  # under torchrun, only the first process validates and writes files
