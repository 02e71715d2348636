"""Tests on faulty_driver.c. A process chooses its Vulkan driver once, so each gets a new one."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_CHILD = """
import importlib, sys
from tests.backends.webgpu.faulty_driver import Driver
module, test, library = sys.argv[1:]
getattr(importlib.import_module(module), test).body(Driver(library))
"""


class Driver:
    """The library's variables, as attributes."""

    def __init__(self, path):
        vars(self)["_library"] = ctypes.CDLL(path)

    def __getattr__(self, name):
        return ctypes.c_int64.in_dll(self._library, name).value

    def __setattr__(self, name, value):
        ctypes.c_int64.in_dll(self._library, name).value = value


def on_faulty_driver(body):
    """Makes a test of a function that takes a `Driver`."""

    def test(tmp_path, root):
        library, manifest = _build(tmp_path)
        settings = {"VK_DRIVER_FILES": manifest, "PYTHONPATH": root, "TPCNET_CACHE": tmp_path}
        done = subprocess.run(
            [sys.executable, "-c", _CHILD, body.__module__, body.__name__, library],
            cwd=tmp_path,
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    test.body = body
    return test


def _build(folder):
    real = Path(os.environ.get("VK_DRIVER_FILES", ""))
    if "lvp" not in real.name or not shutil.which("cc"):
        pytest.skip("needs a C compiler, and lavapipe's manifest in VK_DRIVER_FILES")
    description, library = json.loads(real.read_text()), folder / "faulty.so"
    define = f'-DREAL_DRIVER="{description["ICD"]["library_path"]}"'
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", define, source, "-o", library, "-ldl"], check=True)
    description["ICD"]["library_path"] = str(library)
    (manifest := folder / "faulty.json").write_text(json.dumps(description))
    return library, manifest
