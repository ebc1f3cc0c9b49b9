"""Takes a study's model from its source to the verified folder or file that an engine is given."""

import base64
import hashlib
from dataclasses import dataclass
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.files import cache_dir, write_atomic
from dayzero.progress import Say
from dayzero.provenance import store
from dayzero.provenance.hashing import File, digest_of, make_once
from dayzero.provenance.hubs import Hub, hub_for, matching
from dayzero.provenance.lock import LockedModel, Locker, model_key, read_lock
from dayzero.provenance.remote import HERE, WeightsHost
from dayzero.provenance.structure import gguf_models
from dayzero.records.notes import Note, note
from dayzero.records.provenance import HashedFile, Weights
from dayzero.study.schema import Study
from dayzero.study.weights import Model

CONVERTER = 1
"""Raise this when the conversion to GGUF changes, so that files converted earlier are not used."""
_CONFIG_AND_TOKENIZER_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "chat_template.*",
)


@dataclass(frozen=True)
class Verified:
    record: Weights
    path: Path
    folder: Path
    """The folder of the original files, on the host that holds the weights."""
    caveat: Note | None = None


def lock_model(model: Model, locker: Locker, host: WeightsHost, say: Say) -> LockedModel:
    def resolve() -> LockedModel:
        if model.path:
            return LockedModel.model_validate({"files": scan(model, locker.study, host, say)[1]})
        # Another choice of files from the same branch stays on the commit that is locked already.
        branch = model_key(model.model_copy(update={"include": ()}))
        entries = locker.read().models.items()
        commits = (entry.revision for key, entry in entries if key.partition(" include=")[0] == branch)
        revision = next(commits, model.revision)
        commit, files = host.call(store.list_hub, _hub(model, host), revision, model.include, host.cache, say)
        say(f"{model.repo} is at {commit}")
        return LockedModel.model_validate({"revision": commit, "files": files})

    return locker.entry(lambda lock: lock.models, model_key(model), resolve)


def scan(model: Model, study: Study, host: WeightsHost, say: Say) -> tuple[Path, list[File]]:
    """Hash a model that has a `path`. Return its folder and its files."""
    path = _path_on_host(model, study, host)
    folder, files = host.call(store.scan, str(path), model.include, host.cache, say)
    return Path(folder), files


def verified(model: Model, study: Study, host: WeightsHost, say: Say) -> Verified:
    """Lock, fetch and verify a model, and convert it to GGUF if the study asks for that."""
    entry = lock_model(model, Locker(study), host, say)
    if model.path:
        path = _path_on_host(model, study, host)
        folder, found = scan(model, study, host, say)
        store.require_same(str(path), found, entry.plain_files)
    else:
        path = folder = _fetch(model, entry, entry.plain_files, host, say)
    source = model.repo or path.name
    record = Weights(source=source, revision=entry.revision, digest=entry.digest, files=entry.files)
    names = [file.path for file in entry.files]
    ggufs = gguf_models(names)
    if len(ggufs) == 1 and not matching(names, ["*.safetensors"]):
        unconverted = note("gguf_unconverted", said=ggufs[0], asked=model.gguf)
        return Verified(record, folder / ggufs[0], folder, unconverted if model.gguf else None)
    if not model.gguf:
        return Verified(record, path, folder)
    if host.shell:
        raise DayzeroError(
            f"gguf: {source} cannot be converted on another machine; name a model that is GGUF already"
        )
    target, derived = _converted(folder, record, model.gguf, say)
    return Verified(record.model_copy(update={"derived": [derived]}), target, folder)


def small_files(model: Model, study: Study, say: Say) -> Path:
    """A folder with the model's config and tokenizer, for a server that someone else started."""
    if model.path:
        path = study.locate(model.path)
        if not path.exists():
            raise DayzeroError(f"the model's path {path} does not exist; correct it, or remove the model")
        return path
    entry = lock_model(model, Locker(study), HERE, say)
    files = _config_and_tokenizer(entry.files)
    return _fetch(model, entry, files, HERE, say) if files else _copies_folder(files)


def cached_small_files(model: Model, study: Study) -> Path | None:
    """A folder with the model's config and tokenizer, if this machine has one. Nothing is fetched."""
    if model.path:
        return study.locate(model.path) if study.locate(model.path).is_dir() else None
    entry = read_lock(study).models.get(model_key(model))
    if not entry:
        return None
    small = _config_and_tokenizer(entry.files)
    hub = _hub(model, HERE)
    folders = [store.folder_for(hub, files, HERE.cache) for files in (entry.plain_files, small)]
    for folder in [*folders, _copies_folder(small)]:
        if all((folder / file["path"]).is_file() for file in small):
            return folder
    return None


def bring_back(weights: Verified, host: WeightsHost) -> Path:
    """Copy the config and tokenizer of remote weights to this machine, and return their folder."""
    files = _config_and_tokenizer(weights.record.files)
    folder = _copies_folder(files)

    def is_intact(file: File) -> bool:
        copy = folder / file["path"]
        return copy.is_file() and hashlib.sha256(copy.read_bytes()).hexdigest() == file["sha256"]

    if wanted := [file for file in files if not is_intact(file)]:
        contents = host.call(store.read, str(weights.folder), [file["path"] for file in wanted])
        for file in wanted:
            write_atomic(folder / file["path"], base64.b64decode(contents[file["path"]]))
            if not is_intact(file):
                raise DayzeroError(f"{weights.folder / file['path']} changed on its way here; run again")
    return folder


def _copies_folder(files: list[File]) -> Path:
    return cache_dir() / "tokenizers" / digest_of(files).removeprefix("sha256:")[:16]


def _config_and_tokenizer(files: list[HashedFile]) -> list[File]:
    names = matching([file.path for file in files if "/" not in file.path], _CONFIG_AND_TOKENIZER_FILES)
    return [File(path=file.path, size=file.size, sha256=file.sha256) for file in files if file.path in names]


def _hub(model: Model, host: WeightsHost) -> Hub:
    return hub_for(model.hub, str(model.repo), model.endpoint, host.root if host.shell else None)


def _fetch(model: Model, entry: LockedModel, files: list[File], host: WeightsHost, say: Say) -> Path:
    return Path(host.call(store.fetch, _hub(model, host), str(entry.revision), files, host.cache, say))


def _path_on_host(model: Model, study: Study, host: WeightsHost) -> Path:
    if not host.shell:
        return study.locate(str(model.path))
    if ".." in (path := Path(str(model.path))).parts:
        raise DayzeroError(f"the model's path {path} leaves the weights' volume; write it without ..")
    return path if path.is_relative_to(host.root) else Path(host.root, str(path).lstrip("/"))


def _converted(source: Path, record: Weights, kind: str, say: Say) -> tuple[Path, HashedFile]:
    """Convert the model to GGUF, or reuse an intact earlier conversion."""
    folder = cache_dir() / "gguf" / f"{record.digest.removeprefix('sha256:')[:16]}-{kind}-{CONVERTER}"
    target = folder / f"{record.source.rpartition('/')[2]}-{kind}.gguf"

    def make() -> None:
        from dayzero.provenance.convert import convert

        convert(source, [file.path for file in record.files], target, kind, say)

    sha256 = make_once(target, make, say)
    return target, HashedFile(path=target.name, size=target.stat().st_size, sha256=sha256)
