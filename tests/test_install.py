"""The base install, as a user gets it: outside the checkout, with no PyTorch and no network."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

# Runs the command with Python's sockets refused, and lists what it imported that could report home.
OFFLINE = """
import os, sys
attempts = []
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        attempts.append(event)
        raise OSError("offline")
sys.addaudithook(refuse)
from tpcnet.cli import main
status = main(sys.argv[1:])
assert not attempts, attempts
assert not [name for name in sys.modules if "telemetry" in name or name == "torch"]
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.exit(status)
"""


def run(*command, **settings):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)


@pytest.fixture(scope="module")
def workshop(tmp_path_factory, root):
    folder = tmp_path_factory.mktemp("install")
    venv.create(folder / "venv", with_pip=True)
    shutil.copytree(root / "tpcnet", folder / "source/tpcnet")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(root / name, folder / "source")
    git = [
        "git",
        "-C",
        folder / "source",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
    ]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "source"]):
        run(*git, *arguments, check=True)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
def test_enhancing_needs_no_pytorch_no_network_and_sends_no_telemetry(origin, workshop, tmp_path):
    programs = workshop / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    python, package = programs / "python", f"git+{(workshop / 'source').as_uri()}"
    if origin == "wheel":
        run(
            sys.executable,
            "-m",
            "build",
            "--wheel",
            workshop / "source",
            "-o",
            tmp_path,
            check=True,
        )
        (package,) = tmp_path.glob("*.whl")
    run(python, "-m", "pip", "uninstall", "--yes", "tpcnet", check=True)
    run(python, "-m", "pip", "install", package, check=True)
    assert run(python, "-c", "import torch").returncode != 0

    # Both runtimes leave an identifier in the home folder when their telemetry starts, and both
    # stay quiet by themselves where they see a CI variable: so give them a bare environment.
    (home := tmp_path / "home").mkdir()
    bare = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    as_user = {
        "cwd": tmp_path,
        "env": bare | {"HOME": str(home), "TPCNET_CACHE": str(workshop / "cache")},
    }
    shutil.copy(workshop / "source/tpcnet/assets/sample.jpg", tmp_path)
    done = run(python, "-c", OFFLINE, "enhance", "sample.jpg", **as_user)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "enhanced/sample.jpg").stat().st_size > 10_000
    assert list(home.iterdir()) == []

    extras = {"export": "export", "train .": "train", "build": "tensorrt", "serve": "serve"}
    for command, extra in (extras | {"enhance sample.jpg --ray": "ray"}).items():
        refused = run(programs / "tpcnet", *command.split(), **as_user)
        assert refused.returncode == 1
        assert f'pip install ".[{extra}]"' in refused.stderr
        assert "Traceback" not in refused.stderr
