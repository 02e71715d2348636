"""The kinds of processor that kernels are generated for."""

from dataclasses import dataclass

from tpcnet.core.hardware import cpu_flags

_AVX2 = ("avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq")


@dataclass(frozen=True)
class Target:
    name: str
    lanes: int
    precision: str
    cpu_flags: tuple[str, ...]

    @property
    def bf16(self) -> bool:
        return self.precision == "bf16"

    def bundle(self, channels: int) -> int:
        """How many output channels a convolution keeps in registers at once. `channels` is even."""
        most = 12 if self.lanes == 16 else 6
        return next(count for count in range(most, 0, -2) if channels % count == 0)


# Fastest first. `engines/src/fused.cpp` chooses among the same names.
TARGETS = (
    Target("bf16", 16, "bf16", (*_AVX512, "avx512_bf16")),
    Target("avx512", 16, "fp32", _AVX512),
    Target("avx2", 8, "fp32", _AVX2),
)


def usable_targets() -> list[Target]:
    return [target for target in TARGETS if set(target.cpu_flags) <= set(cpu_flags())]
