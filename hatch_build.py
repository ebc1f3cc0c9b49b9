"""Compiles the client's reader of sockets. Without a C compiler, dayzero uses its slower twin in Python."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = "dayzero/load/client/compiled_reads.c"
MODULE = "dayzero/load/client/compiled_reads.abi3.so"


class CompileReader(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = Path(tempfile.mkdtemp())
        sources = Path(self.root, "src")
        is_editable = version == "editable"
        module = sources / MODULE if is_editable else self._folder / Path(MODULE).name
        if sys.platform == "linux" and self._compile(sources / SOURCE, module) and not is_editable:
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"][str(module)] = MODULE
            build_data["pure_python"] = False
            build_data["tag"] = f"cp311-abi3-{platform}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._folder)

    def _compile(self, source: Path, module: Path) -> bool:
        module.unlink(missing_ok=True)  # a failure must not leave a build of older source
        compiler = shlex.split(os.environ.get("CC") or "cc")
        flags = ["-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-I", sysconfig.get_path("include")]
        try:
            subprocess.run([*compiler, *flags, source, "-o", module], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(
                f"{source.name} was not compiled, so the load client will take more CPU time: {error}. "
                "To avoid that, install a C compiler and Python's headers, and then dayzero again."
            )
            return False
        return True
