"""A container's limits, on made-up cgroup trees."""

import shutil
import subprocess
import sys

import proclimits
import pytest
import torch
from proclimits import _cgroup

from tpcnet import Enhancer
from tpcnet.compiler.cpu.target import usable_targets
from tpcnet.core import hardware
from tpcnet.parity.probes import dark_photo

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
MB = 10**6
TOP = "sys/fs/cgroup"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Puts this process in /pod/app, on a machine of 64 cores. The limits are the pod's."""

    def enter(version, quota, limit):
        stat = f"inactive_file {300 * MB}\ntotal_inactive_file {300 * MB}"
        files = {"online": "0-63", "proc/meminfo": "MemFree: 1 kB\nMemAvailable: 1000000 kB"}
        for group, cores, most in (("pod", quota, limit), ("pod/app", None, None)):
            microseconds = cores and int(100_000 * cores)
            files |= {
                1: {
                    f"{TOP}/cpu/{group}/cpu.cfs_quota_us": microseconds or -1,
                    f"{TOP}/cpu/{group}/cpu.cfs_period_us": 100_000,
                    f"{TOP}/memory/{group}/memory.limit_in_bytes": most or 9223372036854771712,
                    f"{TOP}/memory/{group}/memory.usage_in_bytes": 500 * MB,
                    f"{TOP}/memory/{group}/memory.stat": stat,
                },
                2: {
                    f"{TOP}/{group}/cpu.max": f"{microseconds or 'max'} 100000",
                    f"{TOP}/{group}/memory.max": most or "max",
                    f"{TOP}/{group}/memory.current": 500 * MB,
                    f"{TOP}/{group}/memory.stat": stat,
                },
            }[version]
        files |= {
            1: {
                "proc/self/cgroup": "2:memory:/pod/app\n1:cpu,cpuacct:/pod/app",
                "mountinfo": f"1 0 0:1 / {tmp_path / TOP}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                f"2 0 0:2 / {tmp_path / TOP}/memory rw - cgroup cgroup rw,memory",
            },
            2: {
                "proc/self/cgroup": "0::/pod/app",
                f"{TOP}/cgroup.controllers": "cpu memory",
                "mountinfo": f"1 0 0:1 / {tmp_path / TOP} rw - cgroup2 cgroup2 rw",
            },
        }[version]
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        monkeypatch.setattr(_cgroup, "_PROC_SELF_CGROUP", tmp_path / "proc/self/cgroup")
        monkeypatch.setattr(_cgroup, "_PROC_SELF_MOUNTINFO", tmp_path / "mountinfo")
        monkeypatch.setattr(_cgroup, "_SYS_CPU_ONLINE", tmp_path / "online")
        monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
        monkeypatch.setattr("psutil.cpu_count", lambda logical: 32)
        proclimits.clear_cache()

    yield enter
    proclimits.clear_cache()


@pytest.mark.parametrize("version", [1, 2])
def test_the_limits_of_an_outer_group_hold_and_only_its_cache_counts_as_free(container, version):
    container(version, 2.5, 700 * MB)
    assert (hardware.usable_cores(), hardware.free_memory()) == (3, 500 * MB)
    capacity = Enhancer(backend="onnxruntime").capacity
    assert [capacity.images_at_once(1, side, side) for side in (320, 400)] == [1, 0]


@pytest.mark.parametrize("version", [1, 2])
def test_a_container_without_limits_has_the_whole_machine(container, version):
    container(version, None, None)
    assert (hardware.usable_cores(), hardware.cores_in_quota()) == (32, None)
    assert hardware.free_memory() > 700 * MB


def test_every_cpu_backend_follows_the_quota_unless_told_otherwise(container, monkeypatch):
    container(2, 0.5, None)
    set_for_torch = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 32)
    monkeypatch.setattr(torch, "set_num_threads", set_for_torch.append)

    def of_openvino(runner):
        return runner.last_used._requests.newest.get_compiled_model().get_property(
            "INFERENCE_NUM_THREADS"
        )

    counts = {
        "onnxruntime": lambda runner: (
            runner.last_used._session.get_session_options().intra_op_num_threads
        ),
        "openvino": of_openvino,
        "torch": lambda _: set_for_torch[-2],
    } | ({"llvm": lambda runner: runner._threads} if usable_targets() else {})
    for backend, count in counts.items():
        for threads in (None, 2):
            enhancer = Enhancer(None, backend, "fp32", threads, device="cpu")
            enhancer(dark_photo((8, 8)))
            assert count(enhancer.runner) == (threads or 1), backend


@pytest.fixture(scope="module")
def cpp_limits(root, tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    program, source = tmp_path_factory.mktemp("cpp") / "limits", root / "engines/src"
    files = [source / "machine.cpp", root / "tests/engines/limits.cpp"]
    subprocess.run(["c++", "-std=c++17", "-I", source, *files, "-o", program], check=True)
    return lambda folder: list(map(int, subprocess.check_output([program, folder]).split()))


@pytest.mark.parametrize("version", [1, 2])
def test_the_cpp_library_reads_the_same_limits(container, cpp_limits, version, tmp_path):
    container(version, 2.5, 700 * MB)
    assert cpp_limits(tmp_path) == [3, 500 * MB]
    container(version, None, None)
    assert cpp_limits(tmp_path) == [0, 1024 * MB]
