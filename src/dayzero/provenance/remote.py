"""Calls the functions of `store` where the weights live: in this process, or through a Shell.

The remote host needs Python 3.10 or later and nothing else.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar, cast

from dayzero.errors import DayzeroError
from dayzero.files import cache_dir
from dayzero.remote import calls
from dayzero.shell import Shell

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_SENT = ("download", "hashing", "hubs", "huggingface", "modelscope", "store", "structure")


@dataclass(frozen=True)
class WeightsHost:
    """The host that holds the weights: this one, or the one that `shell` reaches."""

    shell: Shell | None = None
    root: str = "/weights"

    @property
    def cache(self) -> str:
        return f"{self.root.rstrip('/')}/dayzero" if self.shell else str(cache_dir())

    def call(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        if not self.shell:
            try:
                return function(*args, **kwargs)
            except OSError as error:
                raise DayzeroError(f"{error}; check that path, or set DAYZERO_CACHE elsewhere") from None
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
        say = arguments.pop("say", print)
        modules = (f"dayzero.provenance.{name}" for name in _SENT)
        sources = calls.sources_of("dayzero.files", "dayzero.progress", *modules)
        worker = calls.Child(self.shell, f"{function.__module__}.{function.__name__}", arguments, sources)
        try:
            return cast(Result, worker.receive(None, say))
        except calls.Raised:
            raise
        except calls.NoAnswer:
            raise DayzeroError(
                f"the worker for the weights ended early: {worker.last_errors()}. "
                f"Its image needs {self.shell.python}, 3.10 or later; the same command resumes"
            ) from None
        finally:
            worker.close()


HERE = WeightsHost()
