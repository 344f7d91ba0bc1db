from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """Real model outputs that are kept beside the checkout, not in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not beside this checkout")
    return folder
