"""Builds images from this host's own files, since the tests reach no public registry."""

import re
import shutil
import subprocess
from pathlib import Path

from workbench import ENGINE

PYTHON = Path("/usr/bin/python3")


def podman(*argv, check=True):
    done = subprocess.run(["podman", *map(str, argv)], capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


def _copy(root, files):
    for file in map(Path, files):
        (root / file.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / file.relative_to("/"))


def _system_libraries(programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return set(re.findall(r"\s(/(?:usr/)?lib\S+) \(0x", listing))


def _build(folder, name, base, *lines):
    # An entrypoint that fails shows that dayzero replaces it.
    steps = [f"FROM {base}", "COPY root/ /", *lines, 'ENTRYPOINT ["/bin/false"]']
    (folder / "Containerfile").write_text("\n".join(steps))
    podman("build", "--quiet", "--tag", name, folder)


def build_scripted(folder, name, base):
    """Python and the scripted engine on busybox, so with sh and no bash."""
    root, stdlib = folder / "root", Path("/usr/lib", PYTHON.resolve().name)
    _copy(root, [PYTHON, *_system_libraries([PYTHON, *stdlib.glob("lib-dynload/*.so")])])
    unused = shutil.ignore_patterns("config-*", "test", "sitecustomize.py")
    shutil.copytree(stdlib, root / stdlib.relative_to("/"), ignore=unused)
    source = ENGINE.read_text()
    assert '("127.0.0.1", PORT)' in source
    (root / "engine.py").write_text(source.replace('("127.0.0.1", PORT)', '(os.environ["HOST"], PORT)'))
    _build(folder, name, base, "ENV PATH=/usr/bin:/bin IMAGE_PATH=/from/image")


def build_llama(folder, name, base, prefix):
    root = folder / "root"
    _copy(root, _system_libraries([prefix / "bin/llama-server"]))
    unused = shutil.ignore_patterns("*blacs*", "*scalapack*", "*ilp64*", "*.a")
    shutil.copytree(prefix / "lib", root / "opt/llama/lib", symlinks=True, ignore=unused)
    (root / "opt/llama/bin").mkdir()
    shutil.copy(prefix / "bin/llama-server", root / "opt/llama/bin")
    _build(folder, name, base, "ENV PATH=/opt/llama/bin:/usr/bin:/bin")
    shutil.rmtree(root)
