"""The GPUs that an engine is built for."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from tpcnet.core.hardware import gpu_name, gpu_problem
from tpcnet.errors import UnavailableError, require

RTX_CAPABILITIES = (75, 80, 86, 89, 120, 121)
_TURING = 75


@dataclass(frozen=True)
class Target:
    name: str
    capabilities: tuple[str, ...] = ()  # members of TensorRT-RTX's `ComputeCapability`
    is_turing: bool = False  # under TensorRT-RTX, which has no FP32 matrix product there


def is_rtx(trt: ModuleType) -> bool:
    return trt.__name__ == "tensorrt_rtx"


def target_for(trt: ModuleType, capabilities: Sequence[int] = ()) -> Target:
    """The GPU that is here, unless others are named. TensorRT-RTX also builds without one."""
    if not is_rtx(trt):
        if capabilities:
            raise UnavailableError(
                "TensorRT builds only for the GPU that is here; leave out --sm, "
                "or use --library tensorrt-rtx"
            )
        return Target(gpu_name())
    if named := sorted(set(capabilities)):
        members = tuple(f"SM{each}" for each in named)
        return Target(f"SM {', '.join(map(str, named))}", members, _TURING in named)
    if gpu_problem():  # NVIDIA leaves Turing out of this, since it slows the engine on the others
        return Target("any RTX GPU (Ampere or later)")
    if (own := _own_capability()) < _TURING:
        raise UnavailableError(
            f"TensorRT-RTX needs SM {_TURING} (T4, GTX 16, RTX 20) or later, and {gpu_name()} is "
            f"SM {own}; use --backend torch or webgpu"
        )
    return Target(gpu_name(), ("CURRENT",), own == _TURING)


def _own_capability() -> int:
    require("cuda.bindings.driver", "tensorrt-rtx", "building for this GPU")
    from tpcnet.backends.nvidia.driver import current_capability

    return current_capability()
