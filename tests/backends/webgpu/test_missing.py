"""These need no adapter, and so carry no marker."""

import os
import subprocess
import sys

import pytest

from tpcnet.core.sources import SAMPLE_PHOTO


def refusal(tmp_path, absent="nothing", **environment):
    code = f"import sys; sys.modules[{absent!r}] = None; import tpcnet.cli as c; sys.exit(c.main())"
    command = [sys.executable, "-c", code, "enhance", SAMPLE_PHOTO, "--backend", "webgpu"]
    done = subprocess.run(
        [*command, "-o", tmp_path], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert not any(tmp_path.glob("*.jpg"))
    return done.stderr


@pytest.mark.parametrize("module", ["onnxruntime_ep_webgpu", "wgpu"])
def test_without_the_extra(module, tmp_path):
    assert 'pip install ".[gpu]"' in refusal(tmp_path, module)


@pytest.mark.skipif(sys.platform != "linux", reason="only Vulkan's drivers can be hidden")
def test_without_an_adapter(tmp_path):
    said = refusal(tmp_path, VK_DRIVER_FILES=str(tmp_path / "none.json"))
    assert "no GPU is found through Vulkan; install its driver" in said
