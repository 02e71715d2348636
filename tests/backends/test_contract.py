"""On real hardware. The simulated and the software GPU are in the folders of their backends."""

import pytest

from tests.backends.contract import Contract, load
from tpcnet import UnavailableError
from tpcnet.backends import BACKENDS, PLACES

_REAL_PLACES = [
    pytest.param(place, marks=[pytest.mark.gpu] * (place[1] == "cuda"), id="-".join(place))
    for place in PLACES
    if place[1] != "gpu"
]


@pytest.fixture(scope="module", params=_REAL_PLACES)
def runner(request):
    backend, device = request.param
    try:
        BACKENDS[backend].precisions(device)
    except UnavailableError as error:
        pytest.skip(str(error))
    return load(backend, device)


class TestContract(Contract):
    pass
