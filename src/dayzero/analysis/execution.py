"""Executes notebook templates with papermill, all on one kernel, since a start costs more than a page."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbformat import NotebookNode

from dayzero.errors import DayzeroError
from dayzero.files import private_dir


class Kernel(AsyncKernelManager):
    """Runs this interpreter, whatever kernels are installed, and keeps its clients so as to close them."""

    clients: tuple[Any, ...] = ()

    @property
    def kernel_spec(self) -> KernelSpec:
        argv = [sys.executable, "-P", "-m", "dayzero.analysis.kernel", "{connection_file}"]
        return KernelSpec(argv=argv, language="python")

    def client(self, **options: Any) -> Any:
        self.clients += (super().client(**options),)
        return self.clients[-1]

    def close_clients(self) -> None:
        for client in self.clients:
            client.stop_channels()
        self.clients = ()


@contextmanager
def started_kernel(cwd: Path) -> Iterator[Kernel]:
    """Its sockets are files in a private folder, so no other user can reach it and no port can clash."""
    with tempfile.TemporaryDirectory(prefix="kernel-", dir=private_dir()) as folder:
        kernel = Kernel(transport="ipc", ip=f"{folder}/socket", connection_file=f"{folder}/connection.json")
        # Its own IPython folder keeps the user's start-up files out of the report.
        env = os.environ | {"IPYTHONDIR": folder, "MPLBACKEND": "agg", "OPENBLAS_NUM_THREADS": "1"}
        reading, writing = os.pipe()
        try:
            with Path(folder, "log").open("wb") as log:
                streams = {"stdin": reading, "stdout": log, "stderr": subprocess.STDOUT}
                run_sync(kernel.start_kernel)(cwd=str(cwd), env=env, **streams)
            yield kernel
        finally:
            if kernel.has_kernel:
                run_sync(kernel.shutdown_kernel)(now=True)
            os.close(reading)
            os.close(writing)


def execute(template: Path, parameters: dict[str, str], kernel: Kernel) -> NotebookNode:
    import papermill  # type: ignore[import-untyped]  # slow, so imported while the kernel starts

    source = nbformat.read(template, as_version=4)  # type: ignore[no-untyped-call]
    try:
        notebook: NotebookNode = papermill.execute_notebook(
            source, None, parameters, km=kernel, progress_bar=False, start_timeout=300,
            request_save_on_cell_execute=False, autosave_cell_every=0,
        )  # fmt: skip
    except papermill.PapermillExecutionError as error:
        raise DayzeroError(
            f"{template.name} failed in `{error.source.splitlines()[-1]}`: {error.ename}: {error.evalue}\n"
            "The records and summary.csv are safe; `dayzero report` builds the report again"
        ) from None
    except RuntimeError as error:
        log = Path(kernel.connection_file).with_name("log").read_text(errors="replace")[-2000:]
        raise DayzeroError(
            f"the kernel running {template.name} ended ({error}); run `dayzero report` to try again\n{log}"
        ) from None
    finally:
        kernel.close_clients()
    return _timeless(notebook)


def _timeless(notebook: NotebookNode) -> NotebookNode:
    """Without the times, paths and random ids of this build, and numbered as if it had run alone."""
    notebook.metadata.papermill = {"parameters": notebook.metadata.papermill["parameters"]}
    for position, cell in enumerate(notebook.cells):
        cell.id = f"cell-{position}"
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
    for number, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
        cell.execution_count = number
    return notebook
