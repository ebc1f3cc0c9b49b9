"""Runs the command in a container of docker or podman, on this host or on a context's."""

import io
import json
import math
import os
import random
import re
import shlex
import socket
import subprocess
import tarfile
import time
from collections.abc import Sequence
from ipaddress import ip_address
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dayzero.errors import DayzeroError
from dayzero.hardware.vendor import Request
from dayzero.hardware.vendors import HIDING_VARIABLES
from dayzero.progress import Say
from dayzero.provenance.prepare import Prepared
from dayzero.records.notes import note
from dayzero.serving import host
from dayzero.serving.launchers.base import NO_PULL, Launch, continued_line
from dayzero.serving.launchers.container_spec import ENTRY, ContainerSpec, context_of, settings_of
from dayzero.serving.launchers.containerized import Containerized, ask, call, folder_owner
from dayzero.shell import Shell
from dayzero.study.command_edits import with_flags
from dayzero.study.deployments import Deployment, Process
from dayzero.study.fields import fingerprint

SELINUX = Path("/sys/fs/selinux/enforce")
INFINIBAND = Path("/dev/infiniband")


class InContainer(Containerized):
    kind = "container"

    def __init__(self, launch: Launch, keep_open: Sequence[int] = ()) -> None:
        super().__init__(launch, keep_open)
        self._settings = settings_of(self.deployment)
        self._context = context_of(self.deployment, self.process)
        self._runtime = Shell(self._settings.cli(self._context))
        several = len(self.deployment.launches) > 1  # they reach each other on many ports
        self._network = self._settings.network or ("host" if several else None)

    @classmethod
    def fetch_images(cls, prepared: Prepared, deployment: Deployment, say: Say) -> None:
        for process in deployment.launches.values():
            if process.image and not os.environ.get(NO_PULL):
                pull(prepared, deployment, process, say)

    @classmethod
    def weights_volume(cls, deployment: Deployment, process: Process) -> tuple[str, str] | None:
        context = context_of(deployment, process)
        return (context, settings_of(deployment).weights) if context else None

    def describe(self, port: int) -> list[str]:
        if self.launch.helper_root:
            return []
        self.spec = ContainerSpec(self.launch, port)
        self._settle_network(self._direct_command())
        copied = self.spec.files if self._context else {}
        return [
            continued_line(self.run_arguments()),
            *(f"# {source} is copied to {inside}" for inside, source in copied.items()),
            "# In it, once the probes have passed (DAYZERO_ENV and DAYZERO_COMMAND):",
            *self.spec.command_lines(),
        ]

    def open(self, say: Say) -> None:
        image = pull(self.launch.prepared, self.deployment, self.process, say)
        if self.launch.helper_root:
            self.spec = ContainerSpec(self.launch, 0, folder_owner())
        else:
            self._remove_leftovers(say)
            stated = self.process.port
            port = (stated or random.choice(host.PORTS)) if self._context else host.choose_port(stated)
            self.address = self._reachable_address(), port
            self.url = host.url_of(*self.address)
            self.spec = ContainerSpec(self.launch, port, fingerprint(host.owner()))
            command = self._direct_command()
            self._settle_network(command if command and self._can_share_network() else None)
            if not self.shares_network and ip_address(self.address[0]).is_loopback:
                self.notes.append(note("proxied_port"))
        self.spec.image = f"sha256:{image}"
        found = self._start_container()
        running = found["Image"].removeprefix("sha256:")
        if running != image:
            raise DayzeroError(
                f"the container runs the image {running[:12]}, and not {image[:12]}; check container.options"
            )
        if self._context and self.spec.files:
            self._copy_files()
        networks = (found["NetworkSettings"].get("Networks") or {}).values()
        hosts = {context_of(self.deployment, process) for process in self.deployment.launches.values()}
        addresses = [network["IPAddress"] for network in networks if network.get("IPAddress")]
        if len(hosts) == 1 and addresses:
            self.address = addresses[0], self.address[1]
        self._attach(Shell([*self._runtime.prefix, "exec", "--interactive", self.spec.name]))

    def ended(self) -> str | None:
        how = super().ended()
        return f"{how}, as when its container runs out of memory" if how and "signal 9 " in how else how

    def _direct_command(self) -> str | None:
        """The command, made to listen on $HOST alone, if the container may use this host's network for it.

        That spares the load the process that relays a published port. None if the study chose a network,
        or if nothing says where the program listens: it might then be open to other hosts.
        """
        process, options = self.process, " ".join(self._settings.options)
        if self._network or self._context or re.search(r"(^| )(--net|--publish|-p|--link)", options):
            return None
        if "HOST" in process.env or re.search(r"\bHOST=", process.command):
            return None
        server = process.parsed.server
        if server and (stated := server.value("--host")) and stated.text in ("$HOST", "${HOST}"):
            return process.command
        is_known = server and server.facts and len(process.parsed.calls) == 1
        return with_flags(process.command, {"--host": "$HOST"}) if is_known else None

    def _can_share_network(self) -> bool:
        """Rootless docker and Docker Desktop have another "host" network, and userns-remap refuses it."""
        if self._settings.is_podman:
            return True
        found = ask(self._runtime, "info", "--format", "{{.OperatingSystem}} {{.SecurityOptions}}")
        return not re.search("rootless|Desktop|userns", found or "")

    def _settle_network(self, direct_command: str | None) -> None:
        """On the host's network, the engine listens on `publish` and not on every address."""
        if direct_command:
            self._network, self.spec.private["DAYZERO_COMMAND"] = "host", direct_command
        if self._network == "host":
            self.shares_network, self.spec.variables["HOST"] = True, self._settings.publish

    def _start_container(self) -> dict[str, Any]:
        """Start the container, wait until it runs, and return what `container inspect` says of it."""
        name, runtime, grace = self.spec.name, shlex.join(self._runtime.prefix), math.ceil(self.timeouts.stop)
        # Not `run --rm`, with which docker's client on podman's socket always exits with 0.
        remove = ["sh", "-c", f"{runtime} stop -t {grace} {name}; {runtime} rm --force --volumes {name}"]
        self.reaper = self._run(list(chain(*self.run_arguments())), os.environ | self.spec.private, remove)
        deadline = time.monotonic() + self.timeouts.probe
        while time.monotonic() < deadline:
            time.sleep(0.2)
            if ended := self.reaper.ended():
                raise DayzeroError(
                    f"the container {ended} before the engine was started: {self._end_of_log()}"
                )
            answer = ask(self._runtime, "container", "inspect", name)
            if answer and (found := json.loads(answer)[0])["State"]["Running"]:
                return dict(found)
        raise DayzeroError(f"the container {name} is not running after timeouts.probe; check the runtime")

    def _remove_leftovers(self, say: Say) -> None:
        """Remove what was left when a supervisor was killed along with its reapers."""

        def listed(label: str) -> set[str]:
            query = ["ps", "--all", "--quiet", f"--filter=label=dayzero/{label}"]
            return set(call(self._runtime, query, "cannot list containers").split())

        owned = listed(f"owner={fingerprint(host.owner())}") | listed(f"owner={folder_owner()}")
        if leftovers := owned and owned - listed(f"start={self.launch.start}"):
            say(f"removing {len(leftovers)} container(s) that a killed run left")
            remove = ["rm", "--force", "--volumes", *leftovers]
            call(self._runtime, remove, "cannot remove an earlier container")

    def _reachable_address(self) -> str:
        """The address at which dayzero reaches the container's port."""
        publish = ip_address(self._settings.publish)
        if not self._context:
            elsewhere = self._endpoint_host()
            if elsewhere and elsewhere not in ("localhost", "127.0.0.1"):
                raise DayzeroError(
                    f"the runtime works on {elsewhere}, where the weights were not verified; "
                    "name that host's context in container.context"
                )
            return self._settings.local_address
        name = self._settings.addresses.get(self._context) or self._endpoint_host() or "127.0.0.1"
        try:
            address = str(socket.getaddrinfo(name, None)[0][4][0])
        except OSError:
            raise DayzeroError(f"{name} has no address; add {self._context} to container.addresses") from None
        if publish.is_loopback and not ip_address(address).is_loopback:
            raise DayzeroError(
                f"the loopback of {self._context} cannot be reached from here; "
                "set container.publish to that host's address, or to 0.0.0.0"
            )
        return address if publish.is_unspecified else str(publish)

    def _endpoint_host(self) -> str | None:
        """The name of the host that the runtime works on. None for a socket on this host."""
        program, failure = Shell(self._settings.program), "cannot read the runtime's context"
        if not self._settings.is_podman:
            query = ["context", "inspect", "--format", "{{.Endpoints.docker.Host}}", self._context]
            # A failure is ignored, because a substitute for docker may lack this command.
            return urlsplit(ask(program, *filter(None, query)) or "").hostname
        if not self._context:
            return urlsplit(os.environ.get("CONTAINER_HOST", "")).hostname
        known = json.loads(call(program, ["system", "connection", "list", "--format", "json"], failure))
        uris = {connection["Name"]: str(connection["URI"]) for connection in known}
        return urlsplit(uris.get(self._context, "")).hostname

    def _copy_files(self) -> None:
        """Copy the files in. A mount would use the other host's path, not the file that was hashed here."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            for inside, source in self.spec.files.items():
                tar.add(source, inside.lstrip("/"))
        argv = [*self._runtime.prefix, "cp", "-", f"{self.spec.name}:/"]
        result = subprocess.run(argv, input=archive.getvalue(), capture_output=True)
        if result.returncode:
            reason = result.stderr.decode(errors="replace")
            raise DayzeroError(f"cannot copy mounts to {self._context}: {reason}")

    def run_arguments(self) -> list[list[str]]:
        """Build the command line. Each item is one option with its value.

        On another host, `spec.files` are not mounted, but copied in later.
        """
        spec, settings, context = self.spec, self._settings, self._context
        lines = [[*self._runtime.prefix, "run"], ["--name", spec.name], ["--pull", "never"]]
        lines += [["--label", f"{key}={value}"] for key, value in spec.labels.items()]
        if self._network:
            lines.append(["--network", self._network])
        if spec.port and self._network != "host":
            address = f"[{settings.publish}]" if ":" in settings.publish else settings.publish
            lines.append(["--publish", f"{address}:{spec.port}:{spec.port}"])
        lines += self._usual_options() + self._gpu_options()
        for inside, source in (spec.weights if context else spec.local_mounts()).items():
            if ":" in f"{source}{inside}":
                raise DayzeroError(f"{source} cannot be mounted at {inside}, because of the colon; rename it")
            lines.append(["--volume", f"{source}:{inside}" + ("" if spec.helper else ":ro")])
        volumes = settings.volumes if context else map(os.path.expanduser, settings.volumes)
        lines += [["--volume", volume] for volume in volumes]
        lines += [["--env", f"{name}={value}"] for name, value in spec.variables.items()]
        lines += [["--env", name] for name in spec.private]
        lines += map(shlex.split, settings.options)
        # An image's own health check would go on asking the engine during rounds.
        return [*lines, ["--no-healthcheck"], ["--entrypoint", ENTRY[0]], [spec.image, *ENTRY[1:]]]

    def _gpu_options(self) -> list[list[str]]:
        """The runtime numbers a container's GPUs from 0, so no *_VISIBLE_DEVICES is set inside."""
        if self.spec.gets_no_gpus:
            return [["--env", f"{name}={value}"] for name, value in HIDING_VARIABLES.items()]
        if not self.spec.wants_gpus:
            return []
        expect, devices = self.deployment.expect, self.spec.devices or ()
        request = Request(devices, expect.count, self._settings.is_podman, is_on_this_host=not self._context)
        driver = [["--volume", f"{path}:{path}:ro"] for path in expect.vendor.driver_files]
        return expect.vendor.container_options(request) + driver

    def _usual_options(self) -> list[list[str]]:
        """What an engine needs of its container, less what the study's own options and volumes settle."""
        spec, settings = self.spec, self._settings
        by_pattern = {"--ipc|--shm-size": ["--shm-size", settings.shm_size]}
        if settings.is_podman if self._context else SELINUX.exists():
            # Labels would deny it its GPUs and mounts, and relabelling would change the user's files.
            by_pattern[r"--security-opt[= ]+['\"]?label"] = ["--security-opt", "label=disable"]
        if not spec.helper:
            by_pattern["SYS_NICE"] = ["--cap-add", "SYS_NICE"]  # to bind memory to a NUMA node
            # What the engines compile. Unlike a folder, a new volume keeps what the image has there.
            digest = spec.image.rpartition(":")[2].rpartition("@")[2][:16]
            for folder in "cache", "triton":
                volume = f"dayzero-{folder}-{digest}:/root/.{folder}"
                by_pattern[rf"[:=]/root(/\.{folder})?/?([:, ]|$)"] = ["--volume", volume]
        if len(self.deployment.launches) > 1 and spec.devices != ():
            by_pattern["IPC_LOCK"] = ["--cap-add", "IPC_LOCK"]  # RDMA pins memory
            if not self._context and INFINIBAND.exists():
                by_pattern["infiniband|--privileged"] = ["--device", str(INFINIBAND)]
                # A runtime without root's rights fails if it is asked for more than its own limit.
                if not settings.is_podman:
                    by_pattern["memlock"] = ["--ulimit", "memlock=-1"]
        stated = " ".join([*settings.options, *settings.volumes])
        return [option for pattern, option in by_pattern.items() if not re.search(pattern, stated)]


def pull(prepared: Prepared, deployment: Deployment, process: Process, say: Say) -> str:
    """Pull the locked image to the process's host unless it is there already, and return its id there."""
    context, image = context_of(deployment, process), prepared.record.images[str(process.image)]
    runtime = Shell(settings_of(deployment).cli(context))
    where = f" on {context}" if context else ""
    inspect = ["image", "inspect", "--format", "{{.Id}}"]
    # An image that was loaded from a file has lost its registry's digest, and is known by its id alone.
    for name in image, *prepared.image_aliases.get(str(process.image), ()):
        if (known := ask(runtime, *inspect, name)) is not None:
            return known.removeprefix("sha256:")
    call(runtime, ["ps", "--quiet"], f"the container runtime{where} does not answer (see container.runtime)")
    if image.startswith("sha256:"):
        raise DayzeroError(
            f"{process.image} was locked as the local image {image}, which is not{where or ' here'}; "
            "load it, or build it and run `dayzero lock --update`"
        )
    say(f"pulling {image}{where}")
    failure, timeout = f"cannot pull {image}{where}", deployment.timeouts.pull
    call(runtime, ["pull", "--quiet", image], failure, timeout=timeout, if_slow="raise timeouts.pull")
    return call(runtime, [*inspect, image], f"{image} is gone after its pull").strip().removeprefix("sha256:")
