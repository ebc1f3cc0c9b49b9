"""Checks which packages are installed with the engine, and that they work together."""

import base64
import json
from contextlib import suppress

from dayzero.engines.registry import ENGINES
from dayzero.files import private_dir, write_atomic
from dayzero.hardware.vendors import VENDORS
from dayzero.probes.setting import Setting, Verdict
from dayzero.remote import calls

_PYTHON_ENGINES = [engine for engine in ENGINES.values() if engine.runs_on_python]
_REPORTED_PACKAGES = (
    *(name for engine in _PYTHON_ENGINES for name in (engine.package, *engine.other_packages) if name),
    *("torch", "triton", "transformers", "flashinfer-python", "flash-attn"),
    *(package for vendor in VENDORS.values() for package in vendor.packages),
    "nixl",
)
_COLOURS = ("red", "green", "blue")


def packages(setting: Setting) -> Verdict:
    survey = setting.survey
    if not survey.python:
        return setting.skipped()
    if setting.lacks_engine:
        return Verdict(
            "warn",
            f"the probes' Python has no {setting.deployment.engine}, so the engine's packages are unknown",
            "call the engine by its path, or begin the command with `export PATH=ENVIRONMENT/bin:$PATH`",
        )
    notable = {name: survey.packages[name] for name in _REPORTED_PACKAGES if name in survey.packages}
    facts = {"Python": survey.python, **notable} if setting.uses_python else {}
    summary = f"Python {survey.python} with {len(survey.packages)} packages"
    return Verdict("pass", summary, facts=facts, evidence={"packages": survey.packages})


def dependencies(setting: Setting) -> Verdict:
    if not setting.survey.python or not setting.uses_python:
        return setting.skipped("the engine does not run on this Python")
    conflicts = _conflicts(setting)
    if conflicts is None:
        return Verdict("skipped", "the server's environment has neither pip nor uv")
    if not conflicts:
        return Verdict("pass", "every package's requirements are met")
    more = f" (and {len(conflicts) - 1} more)" if len(conflicts) > 1 else ""
    remedy = "if the engine uses these packages, repair them in the image and lock it again"
    return Verdict("warn", conflicts[0] + more, remedy, evidence={"conflicts": conflicts})


def _conflicts(setting: Setting) -> list[str] | None:
    """Run `pip check`, or reuse its saved result. It takes seconds, and holds until a package changes."""
    survey = setting.survey
    if not survey.packages:
        return []
    saved = private_dir() / "conflicts" / f"{survey.fingerprint}.json"
    with suppress(OSError, ValueError):
        return list(json.loads(saved.read_bytes()))
    has_pip, limit = "pip" in survey.packages, setting.timeout
    found: list[str] | None = calls.call(setting.shell, "survey.conflicts", limit, pip=has_pip, limit=limit)
    if found is not None:
        with suppress(OSError):
            write_atomic(saved, json.dumps(found))
    return found


def video(setting: Setting) -> Verdict:
    deployment, engine = setting.deployment, setting.engine
    media = [shape.media for case in deployment.matrix for shape in (case, *case.mix.values())]
    has_video_case = any(item and item.kind == "video" for item in media)
    if setting.is_helper or not (deployment.sends_video() or has_video_case):
        return Verdict("skipped", "no video is sent to this process")
    if setting.survey.unseen:
        return setting.skipped()
    from dayzero.media.pictures import colour_video  # Pillow is slow to import
    from dayzero.remote.scripts.video import SIZE

    clip = base64.b64encode(colour_video(_COLOURS, SIZE, len(_COLOURS))).decode()
    in_python = bool(engine.runs_on_python)  # other engines decode in ways of their own
    found = calls.call(setting.shell, "video.probe", setting.timeout, clip=clip, program=not in_python)
    if engine.video_decoders:
        found = {name: pixels for name, pixels in found.items() if name in engine.video_decoders}
    faults = {name: fault for name, pixels in found.items() if (fault := _decoding_fault(pixels))}
    working = [name for name in found if name not in faults]
    findings = [f"{', '.join(working)} decoded an H.264 clip"] if working else []
    findings += [f"{name}: {fault}" for name, fault in faults.items()]
    if working and not faults:
        return Verdict("pass", findings[0], evidence=found)
    decoders = " or ".join(engine.video_decoders or ("opencv-python-headless", "av", "torchcodec"))
    remedy = f"install the engine's video decoder ({decoders}) and its FFmpeg"
    summary = "; ".join(findings) or "no video decoder is installed"
    is_certain = in_python and not working and not setting.lacks_engine
    return Verdict("fail" if is_certain else "warn", summary, remedy, evidence=found)


def _decoding_fault(pixels: list[list[int]] | str) -> str | None:
    if isinstance(pixels, str):
        return pixels
    seen = tuple(_COLOURS[pixel.index(max(pixel))] for pixel in pixels)
    return None if seen == _COLOURS else f"red, green, blue came back as {', '.join(seen) or 'no frames'}"
