"""Copies of the small local files that a study names, kept with its results so that a site can hold them.

Each copy is named by the path as the study writes it, in URL quoting. A folder is copied as a folder.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from dayzero.files import is_regular, write_atomic
from dayzero.records.layout import ResultsDir
from dayzero.redaction import mask_values, redact
from dayzero.study.schema import Study
from dayzero.text_files import COMPRESSED

MAX_BYTES = 2**20
"""The size limit of one input. For a folder, it limits the sum of its files."""
MAX_FILES = 100
MAX_TRAFFIC_MIB = 16
"""The size limit of a data set or a trace. These are copied unchanged, and published only on request."""
ONLY_TRAFFIC = (".parquet", ".ndjson", ".tsv", ".log", *COMPRESSED)
SETTINGS = (".yaml", ".yml", ".json")
SCRIPTS = (".sh",)
TEXTS = (".py", ".jinja", ".j2", ".jsonl", ".csv")
PICTURES = (".png", ".jpg", ".jpeg", ".webp")
"""Files of any other kind, such as keys, cannot be scrubbed and are never copied."""
_COPIED = (*SETTINGS, *SCRIPTS, *TEXTS, *PICTURES)
_STORED = (*_COPIED, *ONLY_TRAFFIC)


def traffic_inputs(study: Study) -> dict[str, Path]:
    """Map the path of each local data set and trace, as the study writes it, to its location."""
    cases = (case for deployment in study.deployments.values() for case in deployment.matrix)
    sources = filter(None, (case.dataset or case.trace for case in cases))
    return {one.path: study.locate(one.path) for one in sources if one.path and not one.is_builtin}


def named_inputs(study: Study) -> dict[str, Path]:
    """Map the path of each local file or folder that the study may read, as written, to its location."""
    found: dict[str, Path] = {}
    for deployment in study.deployments.values():
        written = [deployment.environment, deployment.accuracy.environment, deployment.accuracy.task_folder]
        written += deployment.mounts.values()
        written += [path for check in deployment.custom_checks.values() for path in check.media]
        found |= {path: study.locate(path) for path in written if path}
        for process in deployment.launches.values():
            if process.image:
                continue
            # A command runs in the working folder. Files outside that belong to the host, not to the study.
            for word in [*process.parsed.words, *process.env.values()]:
                if _is_of(word, *_COPIED) and not word.startswith(("/", "~", "..")):
                    found.setdefault(word, Path(word))
    return found | traffic_inputs(study)


def store_inputs(study: Study, results: ResultsDir) -> None:
    """Replace the copies. An input that is missing, too large or of another kind is left out."""
    secrets = {secret for deployment in study.deployments.values() for secret in deployment.secrets()}
    shutil.rmtree(results.inputs_dir, ignore_errors=True)
    traffic = traffic_inputs(study)
    private = {path.resolve() for path in traffic.values()}
    for written, path in named_inputs(study).items():
        with suppress(OSError, UnicodeDecodeError):
            if written not in traffic:
                contents = {file: _without_secrets(file, secrets) for file in _small_files(path, private)}
                for file, content in contents.items():
                    write_atomic(stored_path(results, written) / file.relative_to(path), content)
            elif _is_of(path.name, *_STORED) and path.stat().st_size <= MAX_TRAFFIC_MIB * 2**20:
                write_atomic(stored_path(results, written), path.read_bytes())


def stored_path(results: ResultsDir, written: str) -> Path:
    return results.inputs_dir / re.sub(r"^\.", "%2E", quote(written, safe=""))


def stored_inputs(results: ResultsDir) -> Iterator[tuple[str, PurePosixPath, Path]]:
    """For each copied file: the input's path as written, the file's path inside that input, and the copy."""
    for file in sorted(results.inputs_dir.rglob("*")):
        if _is_of(file.name, *_STORED) and is_regular(file):
            name, *inside = file.relative_to(results.inputs_dir).parts
            yield unquote(name), PurePosixPath(*inside), file


def _small_files(path: Path, private: set[Path]) -> list[Path]:
    """List an input's files, or none if any cannot be copied: a part of a folder would not run."""
    candidates = path.rglob("*") if path.is_dir() else [path]
    files, size = [], 0
    for file in candidates:
        if file.is_dir() or "__pycache__" in file.parts:
            continue
        files.append(file)
        size += file.stat().st_size
        # A data set in a folder would be published with it.
        can_be_copied = file.is_file() and _is_of(file.name, *_COPIED) and file.resolve() not in private
        if not can_be_copied or size > MAX_BYTES or len(files) > MAX_FILES:
            return []
    return files


def _is_of(name: str, *suffixes: str) -> bool:
    return name.lower().endswith(suffixes)


def _without_secrets(file: Path, secrets: set[str]) -> bytes:
    suffix, content = file.suffix.lower(), file.read_bytes()
    if suffix in PICTURES:
        return content
    if suffix in TEXTS:
        # Mask only known values: in code, `redact` would take `sort_key=len` for a secret.
        return mask_values(content.decode(), secrets).encode()
    return redact(content.decode(), secrets).encode()
