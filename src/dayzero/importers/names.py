"""Turns names from options and imported files into folder names. A path is refused."""

import re

from dayzero.errors import DayzeroError
from dayzero.records.layout import ResultsDir
from dayzero.study.fields import check_name


def study_results(name: str) -> ResultsDir:
    return ResultsDir.of(checked_name("--study", name))


def checked_name(where: str, name: str) -> str:
    try:
        return check_name(name)
    except ValueError as error:
        raise DayzeroError(f"{where}: {error}") from None


def folder_name(where: str, text: str) -> str:
    """Replace the characters that a folder's name cannot have."""
    if ".." in text or text.startswith(("/", "\\")):
        raise DayzeroError(f"{where}: {text!r:.80} is a path, not a name; rename it")
    return checked_name(where, re.sub(r"[^\w.+-]+", "-", text).strip("-_.+") or text)
