"""Reads the headers and indexes of weights files, and finds weights that no engine could load.

It never reads a tensor's values. Standard library only.
"""

import json
import os
import posixpath
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

from dayzero.files import read_json

_SHARD = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.(?:gguf|safetensors))")
_MAX_HEADER = 100_000_000  # the limit in the safetensors specification
_LFS_POINTER = b"version https://git-lfs"
WEIGHT_SUFFIXES = (".safetensors", ".gguf", ".bin", ".pt", ".pth")
# The value types of the GGUF specification.
_GGUF_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_GGUF_STRING = 8
_GGUF_ARRAY = 9
_MAX_STRING = 100_000_000
_MAX_KEPT_STRING = 200
_MAX_DIMENSIONS = 8


class Headers(TypedDict):
    config: dict[str, Any]
    """config.json, or the metadata of a GGUF file. Empty if there is none."""
    weight_bytes: int
    tensors: list[tuple[str, str, list[int]]]
    """Name, type and shape. A GGUF tensor's type is its number, as text."""


def shards_of(name: str) -> list[str]:
    """All the parts of a file named like model-00001-of-00003.gguf; any other file is its only part."""
    match = _SHARD.fullmatch(name)
    if not match:
        return [name]
    numbers = range(1, int(match["count"]) + 1)
    return [f"{match['stem']}-{number:05}-of-{match['count']}{match['suffix']}" for number in numbers]


def gguf_models(names: Sequence[str]) -> list[str]:
    """The first file of each GGUF model. A projector for images is no model."""
    ggufs = [name for name in names if name.endswith(".gguf") and "mmproj" not in name.lower()]
    return [name for name in ggufs if shards_of(name)[:1] == [name]]


def read_header(path: Path) -> tuple[dict[str, dict[str, Any]], int]:
    """A safetensors file's tensors, and where their data begins."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _MAX_HEADER:
            raise ValueError("no safetensors header")
        header = json.loads(file.read(length))
    return {name: tensor for name, tensor in header.items() if name != "__metadata__"}, 8 + length


def problems(folder: Path, names: Sequence[str]) -> list[str]:
    found = [f"{name} {problem}" for name in names if (problem := _file_problem(folder / name))]
    return list(dict.fromkeys([*found, *_missing_shards(folder, names)]))


def _file_problem(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    if path.suffix in WEIGHT_SUFFIXES and start == _LFS_POINTER:
        return "is a Git LFS pointer, not the file; run `git lfs pull`"
    if path.suffix == ".gguf" and not start.startswith(b"GGUF"):
        return "has no GGUF header"
    return _safetensors_problem(path) if path.suffix == ".safetensors" else None


def _safetensors_problem(path: Path) -> str | None:
    try:
        tensors, start = read_header(path)
        spans = sorted(tensor["data_offsets"] for tensor in tensors.values())
        edges = [0, *(int(edge) for begin, end in spans for edge in (begin, end))]
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return "has no readable safetensors header"
    # Each tensor must begin where the one before it ends.
    if edges[:-1:2] != edges[1::2] or edges != sorted(edges):
        return "has a safetensors header whose tensors overlap or leave gaps"
    size, needed = path.stat().st_size, start + edges[-1]
    return None if size == needed else f"is {size:,} bytes long, but its header describes {needed:,}"


def _missing_shards(folder: Path, names: Sequence[str]) -> Iterator[str]:
    present, indexed = set(names), set()
    formats = {posixpath.splitext(name)[1] for name in names}.intersection(WEIGHT_SUFFIXES)
    for index in names:
        if not index.endswith((".safetensors.index.json", ".bin.index.json")):
            continue
        # `include: "*.json"` also brings the index of a format that was not chosen.
        if formats & {".safetensors", ".gguf"} and "." + index.split(".")[-3] not in formats:
            continue
        try:
            listed = json.loads((folder / index).read_bytes())["weight_map"].values()
            shards = {posixpath.normpath(posixpath.join(posixpath.dirname(index), shard)) for shard in listed}
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            yield f"{index} has no readable weight_map"
            continue
        indexed |= shards
        yield from (f"{shard} is missing, though {index} lists it" for shard in sorted(shards - present))
    # Without an index, use the numbers in the names, unless the publisher starts them at 0.
    for name in sorted(present - indexed):
        if "-00000-of-" not in name and re.sub(r"-\d{5}-of-", "-00000-of-", name) not in present:
            yield from (f"{shard} is missing" for shard in shards_of(name) if shard not in present)


def read_headers(path: str, weight_files: Sequence[str], config_file: str | None) -> Headers:
    """Read the config and the tensors. As in the engines, an index beside the files decides which count."""
    folder, headers = Path(path), Headers(config={}, weight_bytes=0, tensors=[])
    if config_file:
        config = headers["config"] = read_json(folder / config_file)
        # Older releases of ModelOpt describe their quantization in a file of its own.
        beside = read_json((folder / config_file).with_name("hf_quant_config.json"))
        if beside and not config.get("quantization_config"):
            config["quantization_config"] = {"quant_method": "modelopt", **beside.get("quantization", {})}
    files = [folder / name for name in weight_files]
    index = read_json(files[0].with_name("model.safetensors.index.json")) if files else {}
    listed = set(index.get("weight_map", {}).values())
    for file in [file for file in files if file.name in listed] or files:
        headers["weight_bytes"] += file.stat().st_size
        if file.suffix == ".gguf":
            with file.open("rb") as stream:
                _read_gguf(stream, headers)
        else:
            tensors, _ = read_header(file)
            headers["tensors"] += [(key, tensor["dtype"], tensor["shape"]) for key, tensor in tensors.items()]
    return headers


def _read_gguf(file: BinaryIO, headers: Headers) -> None:
    """Add a GGUF file's metadata and tensors to `headers`.

    The gguf package is not used: a remote host lacks it, and it takes seconds to read a vocabulary.
    """
    if file.read(4) != b"GGUF" or _number(file, "I") not in (2, 3):
        raise ValueError("not a little-endian GGUF file of version 2 or 3")
    tensor_count, key_count = _number(file, "Q"), _number(file, "Q")
    for _ in range(key_count):
        key = _string(file)
        headers["config"][key] = _value(file, _number(file, "I"))
    for _ in range(tensor_count):
        name, dimensions = _string(file), _number(file, "I")
        if dimensions > _MAX_DIMENSIONS:
            raise ValueError(f"a GGUF tensor with {dimensions} dimensions")
        # GGUF lists the innermost dimension first, and safetensors lists it last.
        shape = [_number(file, "Q") for _ in range(dimensions)][::-1]
        headers["tensors"].append((name, str(_number(file, "I")), shape))
        _number(file, "Q")  # where its data is


def _value(file: BinaryIO, kind: int) -> Any:
    """A number or the beginning of a text. An array is skipped, and gives an empty list."""
    if kind == _GGUF_STRING:
        return _string(file)[:_MAX_KEPT_STRING]
    if kind != _GGUF_ARRAY:
        return _number(file, _GGUF_NUMBERS[kind])
    item_kind, length = _number(file, "I"), _number(file, "Q")
    if item_kind in _GGUF_NUMBERS:
        file.seek(length * struct.calcsize("<" + _GGUF_NUMBERS[item_kind]), os.SEEK_CUR)
    else:
        for _ in range(length):
            _value(file, item_kind)
    return []


def _string(file: BinaryIO) -> str:
    length = _number(file, "Q")
    if length > _MAX_STRING:
        raise ValueError(f"a GGUF string of {length:,} bytes")
    return file.read(length).decode(errors="replace")


def _number(file: BinaryIO, code: str) -> Any:
    layout = "<" + code
    return struct.unpack(layout, file.read(struct.calcsize(layout)))[0]
