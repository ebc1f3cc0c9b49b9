"""Follows a Pod's status, and says in plain words what is wrong with it."""

import json
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress

from dayzero.serving.launchers.kubernetes_manifests import CONTAINER, Manifest

_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_DELETED: Manifest = {"metadata": {"deletionTimestamp": "unknown"}}


class Watch:
    """One idle kubectl, so that asking for the status costs nothing during a round."""

    def __init__(self, kubectl: Sequence[str], name: str) -> None:
        self.pod: Manifest = {}
        self._argv = [*kubectl, "get", "pod", name, "--watch", "--output-watch-events", "--output=json"]
        self._closed = threading.Event()
        self._process: subprocess.Popen[str] | None = None
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def _follow(self) -> None:
        """API servers end every watch after a while, and connections break; neither is the Pod's fault."""
        while True:
            with subprocess.Popen(
                self._argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            ) as self._process:
                assert self._process.stdout
                text = ""
                for line in self._process.stdout:
                    if line.startswith("Error from server (NotFound)"):
                        self.pod = _DELETED
                    text = line if line.startswith("{") else text + line
                    if line.startswith(("{", "}")):
                        self._take(text)
            if self._closed.wait(2):
                return

    def _take(self, text: str) -> None:
        with suppress(ValueError, KeyError):
            event = json.loads(text)
            if event["type"] != "ERROR":
                self.pod = event["object"] | (_DELETED if event["type"] == "DELETED" else {})

    def close(self) -> None:
        self._closed.set()
        while self._thread.is_alive():
            if self._process:
                self._process.terminate()
            self._thread.join(0.1)


def engine_status(pod: Manifest) -> Manifest:
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((each for each in statuses if each["name"] == CONTAINER), {})


def unschedulable(pod: Manifest) -> str | None:
    conditions = pod.get("status", {}).get("conditions", [])
    return next(
        (c.get("message", "no reason given") for c in conditions if c.get("reason") == "Unschedulable"), None
    )


def failure(pod: Manifest) -> str | None:
    """What has ended the Pod, or keeps it from ever running; it reads on from "it"."""
    status, state = pod.get("status", {}), engine_status(pod).get("state", {})
    waiting, ended = state.get("waiting", {}), state.get("terminated")
    if status.get("reason") == "DeadlineExceeded":
        return "reached its Pod's deadline; raise timeouts.deadline"
    if status.get("phase") == "Failed" and status.get("reason"):
        return f"was ended by its node ({_said(status)})"
    if ended and ended.get("reason") == "OOMKilled":
        return "ran out of host memory (OOMKilled); raise memory in kubernetes.requests and kubernetes.limits"
    if pod.get("metadata", {}).get("deletionTimestamp"):
        return "was deleted or preempted by someone else"
    if ended:
        return f"exited with status {ended['exitCode']}" + (
            f" ({_said(ended)})" if ended.get("message") else ""
        )
    if waiting.get("reason") in _PULL_FAILURES:
        return (
            f"cannot pull its image ({_said(waiting)}); check it, or add imagePullSecrets in kubernetes.patch"
        )
    if waiting.get("reason", "").endswith("Error"):
        return f"cannot create its container ({_said(waiting)})"
    return "failed before its engine's container ran" if status.get("phase") == "Failed" else None


def _said(state: Manifest) -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message"))))[:500]
