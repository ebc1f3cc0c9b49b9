"""Executes notebooks with papermill, on a private kernel of this interpreter."""

import os
import re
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
from dayzero.progress import Say
from dayzero.report.export.notebook_files import code_cells, has_tag, read_source

CELL_TIMEOUT_S = 1800
_SETS_RESULTS = re.compile(r"^results\s*(:[^=\n]*)?=", re.M)
_INLINE_BACKEND = "module://matplotlib_inline.backend_inline"


class Kernel(AsyncKernelManager):
    """Runs this interpreter, whatever kernels are installed, and keeps its clients so as to close them."""

    clients: tuple[Any, ...] = ()

    @property
    def kernel_spec(self) -> KernelSpec:
        argv = [sys.executable, "-P", "-m", "dayzero.report.export.kernel", "{connection_file}"]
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
    """Start a kernel, and stop it afterwards.

    Its sockets are files in a private folder, so no other user can reach it and no port can clash.
    """
    with tempfile.TemporaryDirectory(prefix="kernel-", dir=private_dir()) as folder:
        kernel = Kernel(transport="ipc", ip=f"{folder}/socket", connection_file=f"{folder}/connection.json")
        # Its own IPython folder keeps the user's start-up files out of the report.
        env = os.environ | {"IPYTHONDIR": folder, "MPLBACKEND": _INLINE_BACKEND, "OPENBLAS_NUM_THREADS": "1"}
        read_end, write_end = os.pipe()  # the kernel ends when this pipe closes; see kernel.py
        try:
            with Path(folder, "log").open("wb") as log:
                streams = {"stdin": read_end, "stdout": log, "stderr": subprocess.STDOUT}
                run_sync(kernel.start_kernel)(cwd=str(cwd), env=env, **streams)
            yield kernel
        finally:
            if kernel.has_kernel:
                run_sync(kernel.shutdown_kernel)(now=True)
            os.close(read_end)
            os.close(write_end)


def execute(path: Path, results: str, kernel: Kernel, say: Say) -> NotebookNode:
    """Run a notebook with the parameter `results`. What it returns has no paths of this machine."""
    import papermill  # type: ignore[import-untyped]  # slow, so imported while the kernel starts

    notebook, file = read_source(path), path.name
    _declare_parameter(notebook, file, say)
    try:
        executed: NotebookNode = papermill.execute_notebook(
            notebook,
            None,
            {"results": results},
            km=kernel,
            progress_bar=False,
            start_timeout=300,
            execution_timeout=CELL_TIMEOUT_S,
            request_save_on_cell_execute=False,
            autosave_cell_every=0,
        )
    except papermill.PapermillExecutionError as error:
        first_line = error.source.strip().partition("\n")[0]
        raise DayzeroError(
            f"{file} failed in the cell that begins `{first_line}`: {error.ename}: {error.evalue}"
        ) from None
    except TimeoutError:
        raise DayzeroError(f"a cell of {file} ran past the limit of {CELL_TIMEOUT_S // 60} minutes") from None
    except RuntimeError as error:
        log = Path(kernel.connection_file).with_name("log").read_text(errors="replace")[-2000:]
        raise DayzeroError(f"the kernel running {file} ended ({error})\n{log}".rstrip()) from None
    finally:
        kernel.close_clients()
    for cell in code_cells(executed):
        cell.outputs = _outputs_to_store(cell.outputs, file, say)
    executed.metadata.papermill = {"parameters": executed.metadata.papermill["parameters"]}
    return executed


def _declare_parameter(notebook: NotebookNode, file: str, say: Say) -> None:
    """Make sure that a cell tagged `parameters` sets `results`. papermill adds the real value below it."""
    cells = code_cells(notebook)
    tagged = [cell for cell in cells if has_tag(cell, "parameters")]
    if not tagged:
        if any(_SETS_RESULTS.search(cell.source) for cell in cells):
            say(f"report: {file} sets `results` itself; tag that cell `parameters` to get this study's")
        new_cell = nbformat.v4.new_code_cell("results = None", metadata={"tags": ["parameters"]})  # type: ignore[no-untyped-call]
        notebook.cells.insert(0, new_cell)
    elif not _SETS_RESULTS.search(tagged[0].source):
        tagged[0].source = f"results = None\n{tagged[0].source}"


def _outputs_to_store(outputs: list[NotebookNode], file: str, say: Say) -> list[NotebookNode]:
    """Join printed text, and drop warnings and tracebacks, which name this machine's paths."""
    kept: list[NotebookNode] = []
    for output in outputs:
        if output.get("name") == "stderr":
            say(f"report: {file}: {output.text.strip()}")
        elif output.get("name") == "stdout" and kept and kept[-1].get("name") == "stdout":
            kept[-1].text += output.text
        else:
            kept.append(output)
        if output.output_type == "error":
            output.traceback = [f"{output.ename}: {output.evalue}"]
    return kept
