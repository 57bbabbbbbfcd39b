import pytest

from labkit.topics import rma


@pytest.fixture(scope="module", params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def heap(request):
    with rma.Heap(3, backend=request.param) as heap:
        yield heap
