"""Runs the command in an image with Apptainer or Singularity.

There is no daemon and no running container to enter. The engine, each probe and the sampler are separate
calls of `exec` with the same image, mounts and variables, and are ordinary processes of this host.
"""

import csv
import io
import os
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.files import cache_dir
from dayzero.hardware.vendors import VENDORS
from dayzero.processes import die_with_parent
from dayzero.progress import Say
from dayzero.provenance.hashing import make_once
from dayzero.provenance.prepare import Prepared
from dayzero.serving import host
from dayzero.serving.launchers.base import NO_PULL, Launch, continued_line, export_lines
from dayzero.serving.launchers.container_spec import ENGINE, ContainerSpec, settings_of
from dayzero.serving.launchers.containerized import InImage, call
from dayzero.shell import Shell
from dayzero.study.deployments import Deployment
from dayzero.study.fields import fingerprint

# An unpacked image has folders without write permission.
_REMOVE = ("sh", "-c", 'chmod -R u+rwX "$@"; rm -rf "$@"', "sh")
UNPACK = "--unsquash"
"""Apptainer would unpack the image for every probe, so dayzero removes this option and unpacks it once."""
HOME = "/home/dayzero"


class InApptainer(InImage):
    kind = "apptainer"

    def __init__(self, launch: Launch, keep_open: Sequence[int] = ()) -> None:
        super().__init__(launch, keep_open)
        self._settings = settings_of(self.deployment)
        self._options = [shlex.split(option) for option in self._settings.options]
        self._unpacks = any(UNPACK in words for words in self._options)
        image = str(self.process.image)
        pinned = launch.prepared.record.images.get(image, image)
        self._own_file = launch.prepared.image_files.get(image)
        self._file = self._own_file or _pulled_file(pinned)
        # What the engine compiles is kept between starts, for each digest.
        self._compiled_folder = cache_dir() / "compiled" / fingerprint(pinned)

    @classmethod
    def fetch_images(cls, prepared: Prepared, deployment: Deployment, say: Say) -> None:
        """Add the file of each image, pulled once by its digest, and its hash for the record."""
        # The files are in the shared cache, so a host that submits to Slurm pulls them too, if it can.
        if os.environ.get(NO_PULL) and not shutil.which(settings_of(deployment).program[0]):
            return
        for image, pinned in prepared.record.images.items():
            if image in prepared.image_files:
                sha256 = pinned.removeprefix("sha256:")
            elif pinned.startswith("sha256:"):
                raise DayzeroError(
                    f"{image} was locked as a local image of docker or podman, which Apptainer cannot pull; "
                    "push it to a registry and run `dayzero lock --update`, or name a .sif file"
                )
            else:
                sha256 = make_once(_pulled_file(pinned), partial(_pull, pinned, deployment, say), say)
            prepared.record.image_files[image] = sha256

    def describe(self, port: int) -> list[str]:
        self.spec = ContainerSpec(self.launch, port, host=self._settings.publish)
        lines = [] if self._own_file else [f"# docker://{self.spec.image} is pulled to {self._file}"]
        if self._unpacks:
            lines.append(f"# {self._file} is unpacked once for each start")
        lines.append(continued_line(self._exec_arguments(scratch=Path("/SCRATCH"))))
        lines.append("# In it, once the probes have passed:")
        return [*lines, *export_lines(self._public_variables()), *self.spec.command_lines()]

    def open(self, say: Say) -> None:
        port = host.choose_port(self.process.port)
        self.address = self._settings.local_address, port
        self.url = host.url_of(*self.address)
        self.spec = ContainerSpec(self.launch, port, host.owner(), self._settings.publish)
        del self.spec.private["DAYZERO_MAIN"]
        inside = self._public_variables() | self.spec.private | host.owner_marks()
        self._env = os.environ | host.owner_marks() | _passed_through(inside)

        scratch = self._make_scratch(say)
        self._compiled_folder.mkdir(parents=True, exist_ok=True)
        if self._unpacks:
            self._unpack(scratch, say)
        bare = Shell(list(chain(*self._exec_arguments(scratch))), self._env)
        self._require_usable(bare)
        self._attach(bare)

    def go(self, peers: Mapping[str, str]) -> None:
        argv = [*self._bare.prefix, "sh", "-c", f"exec {ENGINE}"]
        self.reaper = self._run(argv, self._env | _passed_through(peers))
        self.pid = self.reaper.pid

    def _make_scratch(self, say: Say) -> Path:
        """Make a folder for /tmp and the home folder, and remove those that a killed run left."""
        stated = os.environ.get("APPTAINER_TMPDIR") or os.environ.get("SINGULARITY_TMPDIR")
        parent = Path(stated or tempfile.gettempdir()).absolute()
        owner_prefix = f"dayzero-apptainer-{fingerprint(host.owner())}-"
        start_prefix = f"{owner_prefix}{fingerprint(self.launch.start)}-"
        if leftovers := set(parent.glob(f"{owner_prefix}*")) - set(parent.glob(f"{start_prefix}*")):
            say(f"removing {len(leftovers)} scratch folder(s) that a killed run left")
            Shell(_REMOVE).run(list(map(str, leftovers)), timeout=self.timeouts.pull)
        scratch = Path(tempfile.mkdtemp(prefix=start_prefix, dir=parent))
        remover = self._run(["sleep", "infinity"], self._env, [*_REMOVE, str(scratch)])
        # Later reapers inherit the remover's pipe, so the folder stays until all have ended.
        self._keep_open.append(remover.lifeline)
        for name in "home", "tmp":
            (scratch / name).mkdir()
        return scratch

    def _unpack(self, scratch: Path, say: Say) -> None:
        say(f"unpacking the image into {scratch}")
        argv = [*self._settings.program, "--quiet", "build", "--sandbox", f"{scratch}/image", str(self._file)]
        temporary = dict.fromkeys(("APPTAINER_TMPDIR", "SINGULARITY_TMPDIR"), str(scratch))
        unpacking = self._run(["env", *argv], self._env | temporary)
        if unpacking.succeeds_within(self.timeouts.pull):
            return
        if ended := unpacking.ended():
            raise DayzeroError(f"cannot unpack {self._file} into {scratch}: it {ended}: {self._end_of_log()}")
        raise DayzeroError(f"{self._file} was not unpacked within timeouts.pull; raise it")

    def _require_usable(self, bare: Shell) -> None:
        """Run the image once, so that a failure of Apptainer is not reported as a failed probe."""
        argv = ["sh", "-c", f"test -e /proc/{os.getpid()} || echo hidden"]
        try:
            output = call(bare, argv, "Apptainer cannot run the image", timeout=self.timeouts.probe)
        except DayzeroError as error:
            if "fuse" not in str(error).lower() or self._unpacks:
                raise
            raise DayzeroError(f"{error}. Without FUSE, add {UNPACK} to container.options") from None
        if "hidden" in output.split():
            raise DayzeroError(
                "Apptainer gives the image a PID namespace of its own, so the engine could not be sampled; "
                "remove that from container.options and from the APPTAINER_* variables"
            )

    def _exec_arguments(self, scratch: Path) -> list[list[str]]:
        """Build the command line. Each item is one option with its value, and the image is last.

        Not --compat: it would hide the engine from the sampler, and InfiniBand from the engine.
        """
        vendor, volumes = self.deployment.expect.vendor, self._settings.volumes
        lines = [[*self._settings.program, "--quiet", "exec"], ["--cleanenv"], ["--no-eval"]]
        lines += [["--writable-tmpfs"], ["--no-mount", "cwd"]]
        lines += [["--home", f"{scratch / 'home'}:{HOME}"], ["--pwd", HOME]]
        # The image's own folders take only 64 MiB, which one compilation fills.
        writable = {"/tmp": scratch / "tmp", f"{HOME}/.cache": self._compiled_folder}
        taken = {volume.split(":")[:2][-1] for volume in volumes}
        lines += [["--bind", f"{path}:{inside}"] for inside, path in writable.items() if inside not in taken]
        if self.spec.devices != ():
            lines += [["--bind", f"{path}:{path}:ro"] for path in vendor.driver_files]
        if self.spec.wants_gpus:
            lines += [[option] for option in vendor.apptainer_options]
        lines += [["--bind", os.path.expanduser(volume)] for volume in volumes]  # noqa: PTH111
        for inside, path in self.spec.local_mounts().items():
            lines.append(["--mount", _csv_row("type=bind", f"source={path}", f"destination={inside}", "ro")])
        options = ([word for word in words if word != UNPACK] for words in self._options)
        return [*lines, *filter(None, options), [str(scratch / "image" if self._unpacks else self._file)]]

    def _public_variables(self) -> dict[str, str]:
        """The variables that hold no secret. They also select the GPUs, since Apptainer shows all of them."""
        names = [vendor.visible_variable for vendor in VENDORS.values()]
        allowed = {name: os.environ[name] for name in names if name in os.environ}
        own = {name: value for name, value in self.spec.variables.items() if name != "DAYZERO_GO"}
        return own | allowed | self._visible_devices()


def _csv_row(*fields: str) -> str:
    """The value of --mount is a row of CSV, so a path may hold commas and colons."""
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(fields)
    return row.getvalue()


def _passed_through(variables: Mapping[str, str]) -> dict[str, str]:
    """Name the variables so that Apptainer sets them inside. Unlike --env, this keeps them out of argv."""
    names, prefixes = filter(str.isidentifier, variables), ("APPTAINERENV_", "SINGULARITYENV_")
    return {f"{prefix}{name}": variables[name] for name in names for prefix in prefixes}


def _pulled_file(pinned: str) -> Path:
    return cache_dir() / "images" / pinned.rpartition("@")[2].removeprefix("sha256:") / "image.sif"


def _pull(pinned: str, deployment: Deployment, say: Say) -> None:
    program, file, failure = settings_of(deployment).program, _pulled_file(pinned), f"cannot pull {pinned}"
    if not shutil.which(program[0]):
        raise DayzeroError(
            f"{failure}: {program[0]} is not installed, or not on PATH; "
            "load its module, or give its path in container.runtime"
        )
    say(f"pulling {pinned}")
    # Apptainer's own cache would keep a second copy in the home folder, which often has a small quota.
    argv = ["--quiet", "pull", "--force", "--disable-cache", str(file), f"docker://{pinned}"]
    timeout, remedy = deployment.timeouts.pull, "raise timeouts.pull"
    call(Shell(program), argv, failure, timeout=timeout, if_slow=remedy, preexec_fn=die_with_parent)
