"""Fixtures and settings for every test."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The default draws the same few examples on every run. `--hypothesis-profile campaign` draws many new ones.
settings.register_profile(
    "quick", max_examples=20, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("campaign", settings.get_profile("quick"), max_examples=500, derandomize=False)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def corpus():
    """The folder that holds models/, compiled/ and configs/."""
    folder = os.environ.get("ETHOS_CP_CORPUS")
    if not folder:
        pytest.skip("set ETHOS_CP_CORPUS to a folder of real models")
    return Path(folder)
