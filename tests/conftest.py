from pathlib import Path

import pytest
from workbench import Workbench

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Published figures and other tools' result files, which are not ours to ship."""
    if not SHARED_DATA.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED_DATA


@pytest.fixture
def workbench(tmp_path):
    """Makes Workbenches, in folders with a space in their path, and ends what they leave running."""
    made = []

    def make(*arguments, **keys):
        made.append(Workbench(tmp_path / f"my study {len(made)}", *arguments, **keys))
        return made[-1]

    yield make
    for each in made:
        each.close()
