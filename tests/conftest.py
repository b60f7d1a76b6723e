from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of outside reference data, which is kept beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the outside reference data (../shared/data) is absent")
    return SHARED
