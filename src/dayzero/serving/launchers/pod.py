"""Runs the command in a Pod, through kubectl."""

import json
import os
import re
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import IO, ClassVar

from dayzero.errors import DayzeroError
from dayzero.files import locked
from dayzero.progress import Say
from dayzero.provenance.lock import image_platform
from dayzero.provenance.references import parse
from dayzero.records.notes import note
from dayzero.serving import host
from dayzero.serving.launchers.base import Launch
from dayzero.serving.launchers.container_spec import ContainerSpec
from dayzero.serving.launchers.containerized import CALL_TIMEOUT, Containerized, ask, call, folder_owner
from dayzero.serving.launchers.kubernetes import CONTAINER, WEIGHTS, Manifest, pod_for, secret_for
from dayzero.serving.reaper import Reaper
from dayzero.shell import Shell
from dayzero.study.deployments import Deployment, Process
from dayzero.yaml_text import yaml_text

# Both streams break while the Pod still runs, so they are restarted in a loop. The log breaks when it
# rotates. The forward breaks whenever the engine refuses a connection, as it does throughout its start.
_WHILE_REAPER_LIVES = "while kill -0 $PPID 2>/dev/null; do {}; done"
_FOLLOW_LOG = _WHILE_REAPER_LIVES.format(
    '"$@" $since 2>/dev/null && since=--since-time=$(date -u +%FT%TZ); sleep 1'
)
_FORWARD = _WHILE_REAPER_LIVES.format('"$@" >/dev/null; sleep 0.5')
# API servers end every watch after a while, and connections break. `echo` fails once nobody reads.
_WATCH = 'while echo; do "$@" 2>&1; sleep 2; done'
_PROGRESS_EVERY_S = 30
_PULL_ATTEMPTS = 5
"""The kubelet tries a pull again after 10 s, and doubles that wait each time."""
_NEVER_PULLED = re.compile(
    "InvalidImageName|ErrImageNeverPull|denied|unauthorized|forbidden|not found|manifest unknown", re.I
)
_DELETED: Manifest = {"metadata": {"deletionTimestamp": "unknown"}}


class InPod(Containerized):
    kind = "kubernetes"
    uses_this_host = False
    default_port: ClassVar[int] = 8000
    _pod: Manifest = {}
    """Kept current by one `kubectl get --watch`, so that reading it costs nothing during a round."""
    _local_port = 0
    """Of the port-forward; 0 where requests go straight to the Pod."""
    _forward: Reaper | None = None

    def __init__(self, launch: Launch, keep_open: Sequence[int] = ()) -> None:
        super().__init__(launch, keep_open)
        assert self.deployment.kubernetes
        self._settings = self.deployment.kubernetes
        self._kubectl = Shell(self._settings.cli())

    @classmethod
    def weights_volume(cls, deployment: Deployment, process: Process) -> tuple[str, str]:
        return "the claim", WEIGHTS

    def describe(self, port: int) -> list[str]:
        spec = ContainerSpec(self.launch, port)
        pod = yaml_text(pod_for(spec)).rstrip()
        if spec.helper:
            return ["# Before that, this Pod fetches and hashes the weights, and is deleted:", "---", pod]
        secret = yaml_text(secret_for(spec, for_plan=True)).rstrip()
        return [f"{shlex.join(self._kubectl.prefix)} create --filename=- <<'END'", secret, "---", pod, "END"]

    def open(self, say: Say) -> None:
        port = self.process.port or self.default_port
        self.spec = ContainerSpec(self.launch, port, folder_owner())
        selector = f"dayzero/owner={folder_owner()},dayzero/start!={self.launch.start}"
        query = ["get", "pods", f"--selector={selector}", "--output=name"]
        others = call(self._kubectl, query, "cannot list the cluster's Pods").split()
        if self.spec.helper:  # helpers of one run work at the same time, so the others are no leftovers
            self._bind_claim(say)
        else:
            for name in others:  # left when a supervisor was killed along with its reapers
                say(f"removing {name}, which a killed run left")
                delete = Shell(self._delete_command(name.removeprefix("pod/")))
                call(delete, [], f"cannot remove {name}", timeout=self.timeouts.stop + CALL_TIMEOUT)
        self._create()
        pod = self._wait_until(_is_running, say)
        if not self.spec.helper:
            self._require_image(_engine_status(pod).get("imageID", ""))
        address = pod["status"]["podIP"]
        self.address, self.shares_network = (address, port), bool(pod["spec"].get("hostNetwork"))
        self.url = host.url_of(address, port)
        target = f"--container={CONTAINER}", self.spec.name
        self._attach(Shell([*self._kubectl.prefix, "exec", "--stdin", *target, "--"]))
        in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ and not self._settings.context
        direct = in_cluster if self._settings.route == "auto" else self._settings.route == "pod"
        if self.serves_http and not (self.spec.helper or direct):
            self._local_port = host.choose_port(None)
            self.url = f"http://127.0.0.1:{self._local_port}"
            self.notes.append(note("port_forward"))

    def go(self, peers: Mapping[str, str]) -> None:
        super().go(peers)
        if self._local_port:
            target = f"pod/{self.spec.name}", f"{self._local_port}:{self.spec.port}"
            argv = [*self._kubectl.prefix, "port-forward", "--address=127.0.0.1", *target]
            log = self.launch.log.with_suffix(".port-forward.log")
            self._forward = self._run(["sh", "-c", _FORWARD, "sh", *argv], os.environ, log=log)

    def confirm(self) -> None:
        super().confirm()
        if self._forward and not self._forward.owns_port(self._local_port):
            raise DayzeroError(f"port {self._local_port} was taken before the port-forward had it; run again")

    def ended(self) -> str | None:
        return failure(self._pod) or super().ended()

    def stop(self) -> None:
        if failure(self._pod):
            time.sleep(1.5)  # its last lines are still on their way to the log
        super().stop()

    def _bind_claim(self, say: Say) -> None:
        """Have a claim that waits for its first consumer bound where the engine fits.

        Its volume is made in the zone or on the node of the first Pod that names it, and the helper fits
        nodes without GPUs too. So a Pod with the engine's requests is scheduled first, and deleted at once.
        """
        query = ["get", "pvc", str(self._settings.claim), "--output=jsonpath={.status.phase}"]
        with locked(Path(".dayzero", "claim.lock")):
            if ask(self._kubectl, *query) != "Pending":
                return
            first = InPod(self.launch)
            first.spec = copy(self.spec)
            first.spec.name += "-bind"
            first.spec.devices, first.spec.helper = self.process.devices, False
            try:
                first._create()
                first._wait_until(lambda pod: bool(pod.get("spec", {}).get("nodeName")), say)
            finally:
                first.stop()

    def _require_image(self, running: str) -> None:
        """Raise unless the Pod runs the locked image.

        A node may report its id, or the digest of an index that holds it. The registry is asked only about
        an index that the lock does not know.
        """
        from dayzero.provenance import registry

        name, _, pinned = self.spec.image.partition("@")
        digest = running.rpartition("@")[2].rpartition("/")[2]
        if digest in (pinned, *self.launch.prepared.image_aliases.get(str(self.process.image), ())):
            return
        with suppress(DayzeroError):
            digest = registry.digests(parse(f"{name}@{digest}"), image_platform(self.deployment))[0]
        if digest != pinned:
            raise DayzeroError(
                f"the Pod's imageID is {running or 'empty'}, and not the locked {pinned}; "
                "see whether the cluster rewrites images, or remove that one from the node"
            )

    def _delete_command(self, name: str) -> list[str]:
        """Build the command that deletes the Pod and its Secret.

        It waits for the Pod, to free its GPUs. Waiting for the Secret would need the right to read it.
        """
        delete = f"{shlex.join(self._kubectl.prefix)} delete --ignore-not-found"
        return ["sh", "-c", f"{delete} --wait=false secret {name}; {delete} pod {name}"]

    def _create(self) -> None:
        name, items = self.spec.name, [secret_for(self.spec), pod_for(self.spec)]
        logs = [*self._kubectl.prefix, "logs", "--follow", f"--container={CONTAINER}", name]
        follow = ["sh", "-c", _FOLLOW_LOG, "sh", *logs]
        self.reaper = self._run(follow, os.environ, cleanup=self._delete_command(name))
        # No --request-timeout: with it, kubectl ignores the credentials of the Pod that it runs in.
        call(
            self._kubectl,
            ["create", "--filename=-"],
            f"cannot create the Pod {name}",
            if_slow="check that kubectl reaches the cluster",
            stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}),
            # If this process is killed, the reaper deletes the Pod only after kubectl has created it.
            pass_fds=[self.reaper.lifeline],
        )
        get = [*self._kubectl.prefix, "get", "pod", name, "--watch", "--output-watch-events", "--output=json"]
        watch = subprocess.Popen(
            ["sh", "-c", _WATCH, "sh", *get],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            errors="replace",
            process_group=0,
        )
        self._stops.callback(watch.wait)
        self._stops.callback(os.killpg, watch.pid, signal.SIGKILL)
        threading.Thread(target=self._follow, args=[watch.stdout], daemon=True).start()

    def _follow(self, events: IO[str]) -> None:
        text = ""
        with events:
            for line in events:
                if line.startswith("Error from server (NotFound)"):
                    self._pod = _DELETED
                text = line if line.startswith("{") else text + line
                with suppress(ValueError, KeyError):
                    if line.startswith(("{", "}")) and (event := json.loads(text))["type"] != "ERROR":
                        self._pod = event["object"] | (_DELETED if event["type"] == "DELETED" else {})

    def _wait_until(self, is_reached: Callable[[Manifest], bool], say: Say) -> Manifest:
        timeouts, name = self.timeouts, self.spec.name
        began = last_unschedulable_at = time.monotonic()
        last_progress_at = began - _PROGRESS_EVERY_S
        failed_pulls, last_reason = 0, None
        while True:
            pod, now = self._pod, time.monotonic()
            if ended := failure(pod):
                raise DayzeroError(f"the Pod {name} {ended}")
            if is_reached(pod):
                return pod
            waiting = _engine_status(pod).get("state", {}).get("waiting", {})
            reason = waiting.get("reason")
            if reason == "ErrImagePull" and reason != last_reason:
                failed_pulls += 1
                if failed_pulls == _PULL_ATTEMPTS:
                    raise DayzeroError(f"the Pod {name} cannot pull its image ({_explained(waiting)})")
                say(f"the Pod {name} will try its pull again ({_explained(waiting)})")
            last_reason = reason
            if why := _unschedulable(pod):
                last_unschedulable_at = now
                if now - began > (timeouts.schedule or 0):
                    raise DayzeroError(
                        f"the Pod {name} is unschedulable: {why} Lower kubernetes.requests, add tolerations "
                        "in kubernetes.patch, or wait for a node with timeouts.schedule"
                    )
            if now - last_unschedulable_at > timeouts.pull:
                raise DayzeroError(
                    f"the Pod {name} is not running after {timeouts.pull:g} s (timeouts.pull); "
                    "the namespace's events say why"
                )
            if now - last_progress_at >= _PROGRESS_EVERY_S:
                last_progress_at = now
                say(f"waiting for the Pod {name}: {why or 'its node, volumes and image'}")
            time.sleep(0.1)


def _engine_status(pod: Manifest) -> Manifest:
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((status for status in statuses if status["name"] == CONTAINER), {})


def _is_running(pod: Manifest) -> bool:
    return "running" in _engine_status(pod).get("state", {}) and bool(pod["status"].get("podIP"))


def _unschedulable(pod: Manifest) -> str | None:
    """The scheduler's reason why the Pod fits no node, or None."""
    for condition in pod.get("status", {}).get("conditions", []):
        if condition.get("reason") == "Unschedulable":
            return str(condition.get("message", "no reason given"))
    return None


def failure(pod: Manifest) -> str | None:
    """Why the Pod has ended or can never run, or None. The text continues a sentence after "it"."""
    status, state = pod.get("status", {}), _engine_status(pod).get("state", {})
    waiting, ended = state.get("waiting", {}), state.get("terminated")
    if status.get("reason") == "DeadlineExceeded":
        return "reached its Pod's deadline; raise timeouts.deadline"
    if status.get("phase") == "Failed" and status.get("reason"):
        return f"was ended by its node ({_explained(status)})"
    if ended and ended.get("reason") == "OOMKilled":
        return "ran out of host memory (OOMKilled); raise memory in kubernetes.requests and kubernetes.limits"
    if pod.get("metadata", {}).get("deletionTimestamp"):
        return "was deleted or preempted by someone else"
    if ended:
        detail = f" ({_explained(ended)})" if ended.get("message") else ""
        return f"exited with status {ended['exitCode']}{detail}"
    if "Image" in waiting.get("reason", "") and _NEVER_PULLED.search(_explained(waiting)):
        remedy = "check it, or add imagePullSecrets in kubernetes.patch"
        return f"cannot pull its image ({_explained(waiting)}); {remedy}"
    if waiting.get("reason", "").endswith("Error"):
        return f"cannot create its container ({_explained(waiting)})"
    return "failed before its engine's container ran" if status.get("phase") == "Failed" else None


def _explained(state: Manifest) -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message"))))[:500]
