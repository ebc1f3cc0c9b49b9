"""`load` reads a study's records, and gives them as DataFrames."""

from pathlib import Path
from typing import TYPE_CHECKING

from dayzero.records.layout import ResultsDir

if TYPE_CHECKING:
    from dayzero.analysis.study import Study


def load(results: "str | Path | ResultsDir | Study") -> "Study":
    """Read a folder such as results/demo. A study that is read already is returned as it is."""
    from dayzero.analysis.study import Study  # importing this package must not wait for pandas

    if isinstance(results, str | Path):
        results = ResultsDir(Path(results).expanduser())
    return Study(results) if isinstance(results, ResultsDir) else results
