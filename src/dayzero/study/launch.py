"""Launcher settings: the only keys that differ between the places where a study runs."""

from dayzero.study.fields import Strict


class Container(Strict):
    runtime: str | None = None


class Kubernetes(Strict):
    namespace: str | None = None
