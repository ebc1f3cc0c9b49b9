"""Finds the results that earlier runs stored for a deployment under another name, and moves them."""

from itertools import count

from dayzero.records.history import same_server
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest
from dayzero.records.migrations.history import history_of
from dayzero.study.schema import Study


def renamed_deployments(study: Study) -> dict[str, str]:
    """Map each deployment whose results are not in the folder of its name to the folder that has them.

    A folder belongs to the deployment that has the settings of its last run, and first to that of its name.
    A deployment that loses its folder so, and finds no other, is mapped to one that does not exist.
    """
    results = ResultsDir.of(study.study)
    manifest = Manifest.read_if_whole(results.manifest_file)
    if not manifest or manifest.imported:
        return {}
    folders = sorted(path.name for path in results.folder.iterdir() if path.is_dir())
    free = {folder: results.history(folder).latest for folder in folders}
    wanted = {name: deployment.settings() for name, deployment in study.deployments.items()}
    for name in [name for name in wanted if name in free and same_server(free[name], wanted[name])]:
        del free[name], wanted[name]
    renamed = {}
    for name, settings in wanted.items():
        if folder := next((folder for folder in free if same_server(free[folder], settings)), None):
            renamed[name] = folder
            del free[folder]
    return {name: f"_none-{name}" for name in wanted if name in renamed.values()} | renamed


def move_renamed(study: Study) -> None:
    """Move the folders of renamed deployments, as the planning assumed.

    All go aside first, since two may exchange their names. One whose name another takes stays there.
    """
    results, renamed = ResultsDir.of(study.study), renamed_deployments(study)
    aside = {}
    for name in {*renamed, *renamed.values()}:
        if (results.folder / name).exists():
            history_of(results, name).write(results.history_file(name))
            spare = (results.folder / f"_earlier-{name}-{number}" for number in count(1))
            aside[name] = (results.folder / name).rename(next(path for path in spare if not path.exists()))
    for new, old in renamed.items():
        if old in aside:
            aside[old].rename(results.folder / new)
