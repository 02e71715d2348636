import os

import pytest

from tpcnet import UnavailableError
from tpcnet.backends import webgpu


def pytest_runtest_setup(item):
    if item.get_closest_marker("webgpu"):
        try:
            webgpu.precisions("gpu")
        except UnavailableError as error:
            pytest.skip(f"needs a WebGPU adapter: {error}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs a driver for `-m webgpu`, so there a skip would hide that nothing ran."""
    report = yield
    if report.skipped and os.environ.get("CI") and item.config.option.markexpr == "webgpu":
        report.outcome, report.longrepr = "failed", f"may not skip in CI: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="module", params=["fp16", "fp32"])
def precision(request):
    if request.param not in webgpu.precisions("gpu"):
        pytest.skip("needs an adapter with FP16")
    return request.param
