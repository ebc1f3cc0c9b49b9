"""Decodes a clip with each library that engines use for video. Each gives the middle pixel of every frame."""

import base64
import importlib
import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from typing import Any

SIZE = 64
_MIDDLE = SIZE // 2


def _opencv(path: str) -> list[Any]:
    capture = importlib.import_module("cv2").VideoCapture(path)
    pixels = []
    while (frame := capture.read()[1]) is not None:
        pixels.append(frame[_MIDDLE, _MIDDLE, ::-1])
    return pixels


def _pyav(path: str) -> list[Any]:
    with importlib.import_module("av").open(path) as clip:
        planes = [frame.reformat(format="rgb24").planes[0] for frame in clip.decode(video=0)]
    return [bytes(plane)[_MIDDLE * (plane.line_size + 3) :][:3] for plane in planes]


def _torchcodec(path: str) -> list[Any]:
    decoder = importlib.import_module("torchcodec.decoders").VideoDecoder(path)
    return [decoder[index][:, _MIDDLE, _MIDDLE] for index in range(len(decoder))]


def _decord(path: str) -> list[Any]:
    reader = importlib.import_module("decord").VideoReader(path)
    return [reader[index].asnumpy()[_MIDDLE, _MIDDLE] for index in range(len(reader))]


def _ffmpeg(path: str) -> list[Any]:
    command = ["ffmpeg", "-v", "error", "-i", path, "-vf", "format=rgb24,crop=1:1", "-f", "rawvideo", "-"]
    raw = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60
    ).stdout
    return [raw[start : start + 3] for start in range(0, len(raw), 3)]


_LIBRARIES = {"cv2": _opencv, "av": _pyav, "torchcodec": _torchcodec, "decord": _decord}


def probe(clip: str, program: bool) -> dict[str, list[list[int]] | str]:
    """Return the pixels or the error of each installed decoder. With `program`, try ffmpeg too."""
    decoders = {name: decode for name, decode in _LIBRARIES.items() if find_spec(name)}
    if program and shutil.which("ffmpeg"):
        decoders["ffmpeg"] = _ffmpeg
    found: dict[str, list[list[int]] | str] = {}
    with tempfile.NamedTemporaryFile(suffix=".mp4") as file:
        file.write(base64.b64decode(clip))
        file.flush()
        for name, decode in decoders.items():
            try:
                found[name] = [[int(channel) for channel in pixel] for pixel in decode(file.name)]
            except Exception as error:
                found[name] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return found
