"""A real Ray cluster on loopback."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from PIL import Image

from tests.media.tagged import P3_PROFILE
from tpcnet.media.photo import Photo, write_photo
from tpcnet.parity.probes import dark_photo

SETTINGS = ("--backend", "onnxruntime", "--threads", "1")
# The cluster lives until its input closes.
HEAD = """
import sys, ray
cluster = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=100_000_000)
print(cluster.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def cluster():
    # With the second setting, Ray takes 127.0.0.1 as its address, and listens only there.
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HEAD], env=os.environ | quiet, **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield head, address, os.environ | quiet


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.png")}


@pytest.mark.slow
def test_with_a_worker_killed_every_output_is_there_once_as_on_one_machine(cli, cluster):
    head, address, environment = cluster
    for index in range(40):
        write_photo(
            Photo(dark_photo((64, 80), 0.5 + index / 20)), Path(f"in/{index % 3}/{index}.png")
        )
    Path("in/bad.jpg").touch()
    Image.fromarray(dark_photo((64, 80))).save("in/odd.jpg", icc_profile=b"junk")
    Image.fromarray(dark_photo((64, 80))).save("in/0/0.png", icc_profile=P3_PROFILE)
    command = [sys.executable, "-m", "tpcnet", "enhance", "in", "-o", "many", *SETTINGS]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment}
    with subprocess.Popen([*command, "--ray", address], **pipes) as job:
        while job.poll() is None and len(files("many")) < 3:
            time.sleep(0.02)
        ours = psutil.Process(head.pid).children(recursive=True)
        workers = [each for each in ours if "_Worker" in "".join(each.cmdline()[:1])]
        assert len(workers) == 2, job.communicate()
        assert len(files("many")) < 30
        workers[0].kill()
        out, err = job.communicate()
    assert (job.returncode, err.count("bad.jpg is empty")) == (1, 1), err
    assert "1 failed" in out
    cli("enhance", "in", "-o", "one", *SETTINGS)
    assert len(files("one")) == 40
    assert files("many") == files("one")
    assert "41 already done" in cli("enhance", "in", "-o", "many", *SETTINGS).out
    assert len(list(Path("many").glob("*.jsonl"))) == 1

    again = [*command[:4], "in/odd.jpg", "-o", "odd", *SETTINGS, "--ray", address]
    assert "odd.jpg has a colour profile that is damaged" in subprocess.run(again, **pipes).stderr
    too_many = subprocess.run([*command, "--ray", address, "--workers", "5"], **pipes)
    assert "CPUs for 2 workers" in too_many.stderr
