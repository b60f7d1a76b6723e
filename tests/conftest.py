from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of outside reference data, which is kept beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the outside reference data (../shared/data) is absent")
    return SHARED
