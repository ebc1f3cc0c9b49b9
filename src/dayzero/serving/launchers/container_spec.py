"""What the launchers of images share: one process's image, variables and files."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from dayzero.engines.registry import default_variables
from dayzero.provenance.prepare import Prepared
from dayzero.redaction import MASK
from dayzero.remote.scripts import links
from dayzero.serving.launchers.base import Launch, model_variables
from dayzero.shell import expanding_word
from dayzero.study.deployments import Deployment, Process
from dayzero.study.launch import Container

ENTRY = ("sh", "-c", 'eval "${DAYZERO_MAIN:?}"')
BEST_SHELL = '"$(command -v bash || echo sh)"'
ENGINE = f"{BEST_SHELL} -c " + shlex.quote('eval "$DAYZERO_ENV"; eval "$DAYZERO_COMMAND"')

# The first process of a container, for any sh. It launches the engine once a file with its peers appears.
# It signals all processes only if it is process 1. Otherwise it shares its PID namespace with others.
_MAIN_SCRIPT = f"""\
trap 'stopping=1' TERM INT
until [ -s "$DAYZERO_GO" ]; do [ -z "$stopping" ] || exit 143; sleep 0.2; done
. "$DAYZERO_GO"; rm -f "$DAYZERO_GO"
{ENGINE} &
wait $!; status=$?
[ -n "$stopping" ] || exit $status
if [ $$ = 1 ]; then all=-1; else all=$!; fi
kill -TERM $all 2>/dev/null
while kill -0 $all 2>/dev/null; do sleep 0.1; done
exit 143
"""
_HOST_SPECIFIC = re.compile(r"\w*PATH|LD_\w+|\w*HOME|PWD|USER|HOSTNAME|SHELL|TMPDIR")


class ContainerSpec:
    """`owner` marks the container for clean-up. Without one it is for `plan`, and values are masked."""

    def __init__(self, launch: Launch, port: int, owner: str | None = None, host: str = "0.0.0.0") -> None:
        self.deployment = deployment = launch.deployment
        self.process = process = deployment.launches[launch.name]
        prepared = launch.prepared
        words = re.sub(r"[^a-z0-9]+", "-", f"dayzero-{deployment.name}-{launch.name}".lower())
        # The index keeps names apart that differ only in characters that were replaced or cut off.
        index = list(deployment.launches).index(launch.name)
        self.name = f"{words[:44].rstrip('-')}-{index}{launch.start[-6:]}"
        self.labels = {
            "app.kubernetes.io/managed-by": "dayzero",
            "dayzero/study": _label(launch.study),
            "dayzero/deployment": _label(deployment.name),
            "dayzero/owner": owner or "OWNER",
            "dayzero/start": _label(launch.start),
        }
        self.image = prepared.record.images.get(str(process.image), str(process.image))
        self.helper = bool(launch.helper_root)
        self.port = None if self.helper else port
        self.devices = () if self.helper else process.devices
        # These may hold a key, and so must stay out of arguments and a Pod's spec. A helper gets the
        # process's `env` too, which may name a proxy for downloads.
        self.private = {
            "DAYZERO_MAIN": _MAIN_SCRIPT,
            "DAYZERO_ENV": _exports(process, os.environ if owner else dict.fromkeys(os.environ, MASK)),
            "DAYZERO_SETUP": "" if self.helper else process.parsed.setup,
            "DAYZERO_COMMAND": "" if self.helper else process.command,
        }

        # By their path inside: the files of this machine, and the weights on the host that has them.
        self.files = {} if self.helper else prepared.mounts
        self.weights: dict[str, str] = {}
        models: dict[str, str] = {}
        if launch.helper_root:
            self.weights = {launch.helper_root: launch.helper_root}
        elif needs_weights(deployment, process):
            models, mounts = weight_mounts(prepared)
            self.weights = mounts | prepared.remote_mounts

        for_engine = {"HOST": host, "PORT": str(port), **model_variables(models)}
        for_engine |= default_variables(deployment.timeouts.start) | {"PYTHONUNBUFFERED": "1"}
        self.variables = ({} if self.helper else for_engine) | {"DAYZERO_GO": f"/dev/shm/{self.name}"}

    @property
    def gets_no_gpus(self) -> bool:
        expect = self.deployment.expect
        return self.devices == () or expect.accelerator == "none" or expect.count == 0

    @property
    def wants_gpus(self) -> bool:
        expect = self.deployment.expect
        is_local = not context_of(self.deployment, self.process)
        has_driver = is_local and Path(expect.vendor.control_file).exists()
        return not self.gets_no_gpus and bool(self.devices or expect.stated() or has_driver)

    def command_lines(self) -> list[str]:
        """What the image's shell runs, for `plan`."""
        return list(filter(None, [self.private["DAYZERO_ENV"], self.private["DAYZERO_COMMAND"]]))

    def local_mounts(self) -> dict[str, str]:
        """Map each path inside to its source: this host's weights and files, and their links' targets."""
        return links.with_targets(self.weights | {inside: str(path) for inside, path in self.files.items()})


def _label(text: str) -> str:
    return re.sub(r"[^\w.-]", "-", text, flags=re.A)[:63].strip("-._")


def needs_weights(deployment: Deployment, process: Process) -> bool:
    """Whether the process reads the weights. A proxy does not, so it may run on a host without them."""
    text = " ".join([process.command, *process.env.values()])
    return len(deployment.launches) == 1 or bool(re.search(r"\$\{?\w*MODEL\b|(?<![\w/])/model\b", text))


def weight_mounts(prepared: Prepared) -> tuple[dict[str, str], dict[str, str]]:
    """Return each model's path inside, and the mounts.

    For a model that is a file, other files in its folder are not mounted.
    """
    models: dict[str, str] = {}
    mounts: dict[str, str] = {}
    for name, path in prepared.models.items():
        # vLLM tells a draft's method, such as EAGLE, by the name in its path.
        own_name = next((part for part in path.parts if part.startswith("models--")), path.name)
        inside = "/model" if name == "model" else f"/model-{name}/{own_name}"
        record = prepared.record.models.get(name)
        files = [file.path for file in record.derived or record.files] if record else []
        if served := next((file for file in files if str(path).endswith(f"/{file}")), None):
            models[name] = f"{inside}/{served}"
            mounts |= {f"{inside}/{file}": str(path).removesuffix(served) + file for file in files}
        else:
            models[name], mounts[inside] = inside, str(path)
    return models, mounts


def settings_of(deployment: Deployment) -> Container:
    return deployment.container or Container()


def context_of(deployment: Deployment, process: Process) -> str | None:
    """The other host on which a process's container runs."""
    return process.host or settings_of(deployment).context


def _exports(process: Process, environ: Mapping[str, str]) -> str:
    """Build the shell lines that export the process's `env`.

    As for a local process, `env` and the command can name the user's variables. But a value that the image
    sets takes priority, and this host's search paths are not passed in.
    """
    named = re.findall(r"\$\{?([A-Za-z_]\w*)", " ".join([process.command, *process.env.values()]))
    lines = [
        f'[ -n "${{{name}+set}}" ] || export {name}={shlex.quote(environ[name])}'
        for name in dict.fromkeys(named)
        if name in environ and not _HOST_SPECIFIC.fullmatch(name)
    ]
    # `docker run -e NAME` passes a variable on, and leaves it unset if it is.
    own = {name: value for name, value in process.env.items() if value not in (f"${name}", f"${{{name}}}")}
    return "\n".join(lines + [f"export {name}={expanding_word(value)}" for name, value in own.items()])
