import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--rehearse-gpu", action="store_true", help="run the GPU's tests on the CPU, where they can")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not os.environ.get("KALEIDO_TEST_DATA"):
        pytest.skip("KALEIDO_TEST_DATA is not set")
    is_rehearsed = item.config.getoption("--rehearse-gpu") and "gpu" in item.fixturenames
    if item.get_closest_marker("gpu") and not (torch.cuda.is_available() or is_rehearsed):
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def gpu(request):
    """The accelerator of a test that can be rehearsed."""
    return "cpu" if request.config.getoption("--rehearse-gpu") else "cuda"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["KALEIDO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    return Path(os.environ["KALEIDO_TEST_DATA"])
