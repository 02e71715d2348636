"""The CUDA extras, against what NVIDIA's packages say they need."""

import tomllib
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement
from packaging.version import Version


def bindings_among(requirements):
    return [each for each in map(Requirement, requirements) if each.name == "cuda-bindings"]


@pytest.fixture(scope="module")
def extras(root):
    return tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def test_only_bindings_that_cuda_core_accepts_are_allowed(extras):
    pytest.importorskip("cuda.core")
    accepted = [each.specifier for each in bindings_among(requires("cuda-core")) if each.specifier]
    (ours,) = bindings_among(extras["cuda"])
    versions = [f"{a}.{b}.{c}" for a in range(11, 15) for b in range(10) for c in range(12)]
    allowed = list(ours.specifier.filter(versions))
    assert {Version(each).major for each in allowed} == {12, 13}
    assert not [each for each in allowed if not any(each in specifier for specifier in accepted)]


@pytest.mark.parametrize("extra", ["tensorrt-cu12", "tensorrt-rtx-cu12"])
def test_the_cuda_12_extras_take_cuda_12_bindings(extras, extra):
    (ours,) = bindings_among(extras[extra])
    assert list(ours.specifier.filter(["12.9.8", "13.5.0"])) == ["12.9.8"]
