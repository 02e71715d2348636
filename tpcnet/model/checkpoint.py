"""Our self-describing safetensors checkpoints, and the authors' `.pth` files."""

import hashlib
import json
import pickle
import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from tpcnet.core.config import ModelConfig
from tpcnet.core.files import StrPath, write_atomically
from tpcnet.core.sources import CHECKPOINT_FORMAT, ModelSource, locate, read_checkpoint_config
from tpcnet.errors import ModelError
from tpcnet.model.authors import our_key
from tpcnet.model.network import TPCNet
from tpcnet.model.plausibility import enhances_sensibly

_WRAPPERS = ("params_ema", "params", "state_dict", "model_state_dict", "model")


def save_checkpoint(model: TPCNet, path: StrPath) -> None:
    tensors = {key: _compact(value) for key, value in model.state_dict().items()}
    # One key, because safetensors writes several in a random order.
    description = {"format_version": CHECKPOINT_FORMAT, "config": asdict(model.config)}
    content = safetensors.torch.save(tensors, {"tpcnet": json.dumps(description)})
    write_atomically(Path(path), content)


def load_checkpoint(
    path: StrPath | None = None, colour_space: str | None = None, output_gain: float | None = None
) -> TPCNet:
    """The network in a checkpoint (the shipped one by default), in FP32, ready for inference.

    The authors' files record no gain, and no colour space unless it is HVI: they are taken as
    YCbCr with a gain of 1, like every published one, unless told otherwise. One that does not
    enhance the sample photo that way is refused until its colour space is named.
    """
    source = locate(path, colour_space, output_gain)
    source.require_checkpoint()
    if source.kind == "safetensors":
        config = read_checkpoint_config(source.path)
        if colour_space not in (None, config.colour_space):
            raise ModelError(
                f"{source.path} records the colour space {config.colour_space}, "
                f"not {colour_space}; leave the option out"
            )
        tensors = safetensors.torch.load_file(source.path)
    else:
        tensors = _read_authors_tensors(source.path)
        implied = "hvi" if "colour_space.density" in tensors else "ycbcr"
        if colour_space and (colour_space == "hvi") != (implied == "hvi"):
            raise ModelError(
                f"{source.path} holds {'' if implied == 'hvi' else 'no '}HVI weights, "
                f"so its colour space is not {colour_space}; leave the option out"
            )
        config = ModelConfig(colour_space or implied)
    if output_gain is not None:
        config = replace(config, output_gain=output_gain)
    _check_tensors(source.path, tensors, config)
    model = _blank(config)
    model.load_state_dict(tensors)
    model.eval()
    is_assumed = source.kind == "pth" and colour_space is None and config.colour_space == "ycbcr"
    if is_assumed and not enhances_sensibly(model):
        raise ModelError(
            f"{source.path} does not record its colour space, and as YCbCr it does not enhance the "
            "sample photo sensibly; name the one that it was trained in with --colour-space lab, "
            "hsv or ycbcr (colour_space= in Python)"
        )
    return model


def load_source(source: ModelSource) -> TPCNet:
    return load_checkpoint(source.path, source.colour_space, source.output_gain)


def weights_digest(model: TPCNet) -> str:
    """Of the values, so that it is the same whichever file they came from."""
    digest = hashlib.sha256()
    for key, tensor in sorted(model.state_dict().items()):
        digest.update(key.encode() + tensor.float().contiguous().numpy().tobytes())
    return digest.hexdigest()


def _blank(config: ModelConfig) -> TPCNet:
    with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's seed
        return TPCNet(config)


def _compact(tensor: Tensor) -> Tensor:
    """Half the size wherever that loses nothing."""
    tensor = tensor.detach().cpu().contiguous()
    return tensor.half() if torch.equal(tensor.half().to(tensor.dtype), tensor) else tensor


def _read_authors_tensors(path: Path) -> dict[str, Tensor]:
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{path} is damaged, or holds Python objects besides tensors, which are never run; "
            "save its state_dict alone"
        ) from error
    except Exception as error:  # a damaged archive fails in many ways
        raise ModelError(f"{path} is truncated or is no checkpoint; fetch it again") from error
    for wrapper in _WRAPPERS:
        if isinstance(content, Mapping) and isinstance(content.get(wrapper), Mapping):
            content = content[wrapper]
    if not isinstance(content, Mapping):
        raise ModelError(f"{path} is not a TPCNet checkpoint: it holds no state_dict")
    return {our_key(str(key)): value for key, value in content.items() if torch.is_tensor(value)}


def tensor_faults(tensors: Mapping[str, Tensor], config: ModelConfig) -> str:
    """How they differ from the weights of such a network. Empty if they do not."""
    # Shapes without storage: a small file may claim widths that would take gigabytes.
    with torch.device("meta"), warnings.catch_warnings(action="ignore"):
        expected = TPCNet(config).state_dict()
    shared = expected.keys() & tensors.keys()
    faults = {
        "missing": expected.keys() - shared,
        "unknown": tensors.keys() - shared,
        "of the wrong shape": {key for key in shared if tensors[key].shape != expected[key].shape},
        "not floating point": {key for key in shared if not tensors[key].is_floating_point()},
    }
    return "; ".join(
        f"{len(keys)} {kind} ({min(keys)}, ...)" for kind, keys in faults.items() if keys
    )


def _check_tensors(path: Path, tensors: Mapping[str, Tensor], config: ModelConfig) -> None:
    if faults := tensor_faults(tensors, config):
        raise ModelError(
            f"{path} is not a TPCNet checkpoint; its tensors differ: {faults}. "
            "Give weights that were trained for TPCNet"
        )
    for key, tensor in tensors.items():
        if not tensor.float().isfinite().all():
            raise ModelError(f"{path} has NaN or infinity in {key}; use an earlier checkpoint")
