import pytest

from tests.backends.contract import Contract, load


@pytest.fixture
def runner(gpu):
    yield (loaded := load("tensorrt", "cuda"))
    loaded.release()  # while the simulated driver is still there


class TestSimulatedContract(Contract):
    pass
