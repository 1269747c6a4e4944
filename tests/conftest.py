import gc
import os

import pytest

from loopwise._ir import verifier

pytest_plugins = ["core_only"]


@pytest.fixture(scope="session", autouse=True)
def _isolated_and_verified(tmp_path_factory):
    """No test touches the user's cache, and every pass's output is verified."""
    os.environ["LOOPWISE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    verifier.after_every_pass = True
    # The collector would otherwise walk all that torch, JAX and Dask hold, over and over.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(params=["native", "numpy"])
def backend(request):
    """The backends that run the traced graph."""
    return request.param


@pytest.fixture(params=["native", "numpy", "python"])
def any_backend(request):
    return request.param
