import os
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest

from tpcnet.media.formats import BY_SUFFIX
from tpcnet.media.photo import Photo, encode_photo
from tpcnet.parity.probes import dark_photo


@contextmanager
def _serving(*options, token=""):
    command = [sys.executable, "-m", "tpcnet", "serve", "--port", "0", "--backend", "onnxruntime"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"TPCNET_TOKEN": token}
    with subprocess.Popen([*command, *map(str, options)], env=environment, **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("serving on http://127.0.0.1:"), process.stderr.read()
            with httpx.Client(base_url=line.split()[-1], timeout=120, trust_env=False) as client:
                yield SimpleNamespace(url=line.split()[-1], client=client, process=process)
        finally:
            process.terminate()
        assert process.communicate() == ("", "using onnxruntime fp32 on cpu\n")  # nothing is logged


@pytest.fixture(scope="session")
def serving():
    return _serving


@pytest.fixture(scope="module")
def server():
    with _serving("--max-megabytes", 3, "--max-megapixels", 1) as running:
        yield running


@pytest.fixture(scope="session")
def encoded():
    def encode(size=(24, 32), suffix=".png", exposure=1.0):
        return encode_photo(Photo(dark_photo(size, exposure)), BY_SUFFIX[suffix], "a")

    return encode
