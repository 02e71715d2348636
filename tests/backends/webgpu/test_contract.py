import pytest

from tests.backends.contract import Contract, load

pytestmark = pytest.mark.webgpu


@pytest.fixture(scope="module")
def runner():
    return load("webgpu", "gpu")


class TestContract(Contract):
    pass
