"""A container's user may have no name, no writable home folder and no locks."""

import errno
import fcntl
import os
import pwd
import re

import pytest

from dayzero.errors import DayzeroError
from dayzero.files import locked, try_lock
from dayzero.pipeline.launching import environment_for_snakemake


def test_a_uid_without_a_name_gets_one(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name in "LOGNAME", "USER", "LNAME", "USERNAME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert environment_for_snakemake()["USER"] == str(os.getuid())


def test_a_home_that_cannot_hold_a_cache_is_named(monkeypatch, tmp_path):
    (tmp_path / "home").touch()
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with pytest.raises(DayzeroError, match=re.escape(str(tmp_path / "home/.cache"))):
        environment_for_snakemake()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_that_cannot_be_locked_is_named(monkeypatch, tmp_path, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    path = tmp_path / "run.lock"
    with pytest.raises(OSError, match=re.escape(str(path))), locked(path):
        pass
    with path.open() as file, pytest.raises(OSError, match=re.escape(str(path))):
        try_lock(file.fileno())
