"""Lists a repository on Hugging Face or ModelScope, and chooses the files that an engine needs.

Standard library only.
"""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypedDict, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from dayzero.errors import DayzeroError
from dayzero.provenance.download import Refused, get_json
from dayzero.provenance.hashing import File, is_inside
from dayzero.provenance.structure import gguf_models, shards_of

Result = TypeVar("Result")
MISTRAL_FORMAT = "load-format:mistral"
"""Stands for `include` where the command loads Mistral's own copy of the weights."""
QUANTIZATION = "gguf:"
"""In `include`, it goes before a quantization's name, or alone for the usual one."""
COMMIT = re.compile(r"[0-9a-f]{40}")
_ENDPOINTS = {"huggingface": "https://huggingface.co", "modelscope": "https://modelscope.cn"}
_MODELSCOPE_INTERNATIONAL = "https://www.modelscope.ai"
_ENDPOINT_VARIABLES = {"huggingface": "HF_ENDPOINT", "modelscope": "MODELSCOPE_ENDPOINT"}
_TOKEN_VARIABLES = {"huggingface": "HF_TOKEN", "modelscope": "MODELSCOPE_API_TOKEN"}
_MODELSCOPE_LIMIT = 3000  # ModelScope silently cuts off a longer listing
_OTHER_RUNTIMES = ("onnx/", "openvino/", "coreml/", "metal/", "original/")
_OTHER_FORMATS = ("*.onnx", "*.onnx_data", "*.h5", "*.msgpack", "*.ot", "*.tflite", "*.mlmodel")
_TRAINING_LOGS = ("runs/", "training_args.bin", "trainer_state.json", "*_results.json")
_TRAINING_STATE = ("checkpoint-*/", "optimizer.pt", "scheduler.pt", "rng_state*")
_DOCUMENTS = ("*.md", "*.pdf", "*.png", "*.jpg", "*.jpeg", "*.gif", "*.svg", "*.webp", "*.mp4")
_NOT_SERVED = _OTHER_RUNTIMES + _OTHER_FORMATS + _TRAINING_LOGS + _TRAINING_STATE + _DOCUMENTS


class Hub(TypedDict):
    kind: str
    endpoint: str
    repo: str
    token: str
    other_endpoint: str
    """Asked if the first has no such repository. ModelScope's two sites hold different ones."""
    caches: list[str]
    """Where Hugging Face's own cache may be. The first is used for a repository that none of them has."""
    offline: bool
    is_elsewhere: bool
    """Whether the files are fetched on another host, whose Python lacks dayzero's packages."""


class Listed(File, total=False):
    """A file as a hub lists it. For a small file, Hugging Face gives git's hash, and `sha256` is empty."""

    git_sha1: str


def hub_for(kind: str, repo: str, endpoint: str | None, volume: str | None = None) -> Hub:
    """Describe a repository, with the endpoint, token and cache that the hub's own tools would use here.

    `volume` is the folder of the weights on another host, which then holds the cache.
    """
    named = endpoint or os.environ.get(_ENDPOINT_VARIABLES[kind])
    endpoints = [named or _ENDPOINTS[kind], ""]
    if kind == "modelscope" and not named:
        endpoints[1] = _MODELSCOPE_INTERNATIONAL
        if _is_on("MODELSCOPE_PREFER_AI_SITE"):
            endpoints.reverse()
    if not re.fullmatch(r"https?://[^@?\s]+", endpoints[0]):
        raise DayzeroError(f"{_ENDPOINT_VARIABLES[kind]} must be an https:// address without credentials")
    is_huggingface = kind == "huggingface"
    return Hub(
        kind=kind,
        endpoint=endpoints[0].rstrip("/"),
        other_endpoint=endpoints[1],
        repo=repo,
        token=_token(kind),
        caches=_huggingface_caches(volume) if is_huggingface else [],
        offline=is_huggingface and (_is_on("HF_HUB_OFFLINE") or _is_on("TRANSFORMERS_OFFLINE")),
        is_elsewhere=volume is not None,
    )


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE")


def _huggingface_home() -> str:
    return os.environ.get("HF_HOME") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"


def _huggingface_caches(volume: str | None) -> list[str]:
    if volume:
        return [str(Path(volume, inside)) for inside in ("huggingface/hub", "hub", ".")]
    named = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    return [str(Path(os.path.expandvars(named or f"{_huggingface_home()}/hub")).expanduser().absolute())]


def _token(kind: str) -> str:
    token = os.environ.get(_TOKEN_VARIABLES[kind], "")
    if not token and kind == "huggingface":
        saved = Path(os.environ.get("HF_TOKEN_PATH") or f"{_huggingface_home()}/token").expanduser()
        token = saved.read_text(errors="replace") if os.access(saved, os.R_OK) else ""
    if not re.fullmatch(r"[!-~]*", token.strip()):
        raise DayzeroError(
            f"the token for {kind} has spaces or line breaks; set {_TOKEN_VARIABLES[kind]} again"
        )
    return token.strip()


def on_either_site(hub: Hub, action: Callable[[Hub], Result]) -> Result:
    """Run `action` on the hub, or on its other site if it lacks the repository. A refusal says what to do."""
    try:
        return action(hub)
    except Refused as error:
        if error.status == 404 and hub["other_endpoint"]:
            return on_either_site({**hub, "endpoint": hub["other_endpoint"], "other_endpoint": ""}, action)
        if error.status == 400 and hub["kind"] == "huggingface":
            raise DayzeroError(
                f"{error}; a file over 50 GB needs huggingface_hub and hf_xet where the weights are fetched"
            ) from None
        raise DayzeroError(
            f"{error}; check the repo, revision and file. If {hub['repo']} is gated or private, accept "
            f"its terms and export {_TOKEN_VARIABLES[hub['kind']]} with a token that may read it"
        ) from None


def headers(hub: Hub) -> dict[str, str]:
    cookie = {"Cookie": f"m_session_id={hub['token']}"} if hub["kind"] == "modelscope" else {}
    return {"Authorization": f"Bearer {hub['token']}", **cookie} if hub["token"] else {}


def file_url(hub: Hub, revision: str, path: str) -> str:
    if hub["kind"] == "modelscope":
        query = urlencode({"Revision": revision, "FilePath": path})
        return f"{hub['endpoint']}/api/v1/models/{hub['repo']}/repo?{query}"
    return f"{hub['endpoint']}/{hub['repo']}/resolve/{quote(revision, safe='')}/{quote(path)}"


def listing(hub: Hub, revision: str | None) -> tuple[str, list[Listed]]:
    """Return the commit that a revision names now, and its files."""
    list_files = _list_modelscope if hub["kind"] == "modelscope" else _list_huggingface
    try:
        commit, files = list_files(hub, revision)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DayzeroError(
            f"{hub['endpoint']} gave no {hub['kind']} listing for {hub['repo']}; "
            "check the model's hub, endpoint, repo and revision"
        ) from None
    if outside := [file["path"] for file in files if not is_inside(file["path"])]:
        raise DayzeroError(f"{hub['repo']} lists {outside[0]!r}, which lies outside it; use another source")
    return commit, files


def _list_huggingface(hub: Hub, revision: str | None) -> tuple[str, list[Listed]]:
    api = f"{hub['endpoint']}/api/models/{hub['repo']}"
    commit = str(get_json(f"{api}/revision/{quote(revision or 'main', safe='')}", headers(hub))[0]["sha"])
    files, query = [], "recursive=true&expand=false"
    while query:
        page, link = get_json(f"{api}/tree/{quote(commit, safe='')}?{query}", headers(hub))
        for entry in page:
            if entry["type"] == "file":
                sha256 = str(entry["lfs"]["oid"]) if entry.get("lfs") else ""
                if "*" in sha256:  # a gated repository hides hashes from users without access
                    raise Refused(api, 403)
                path, size = str(entry["path"]), int(entry["size"])
                files.append(Listed(path=path, size=size, sha256=sha256, git_sha1=str(entry["oid"])))
        # Use only the link's query, because a mirror's link points back at the original hub.
        # `huggingface_hub` would follow it there, so it is not used for listing.
        next_page = re.search(r'<([^>]+)>;\s*rel="next"', link)
        query = urlsplit(next_page[1]).query if next_page else ""
    return commit, files


def _list_modelscope(hub: Hub, revision: str | None) -> tuple[str, list[Listed]]:
    """ModelScope does not report a branch's commit, only each file's last one.

    The newest of those is used if it has the same files as the branch. Otherwise the name stays, and the
    hashes alone pin the content.
    """
    revision = revision or "master"
    newest, files = _modelscope_files(hub, revision)
    if COMMIT.fullmatch(newest) and not COMMIT.fullmatch(revision):
        with suppress(Refused, KeyError, TypeError):
            if _modelscope_files(hub, newest)[1] == files:
                return newest, files
    return revision, files


def _modelscope_files(hub: Hub, revision: str) -> tuple[str, list[Listed]]:
    """The newest commit that changed a file, and the files."""
    query = urlencode({"Revision": revision, "Recursive": "True"})
    answer, _ = get_json(f"{hub['endpoint']}/api/v1/models/{hub['repo']}/repo/files?{query}", headers(hub))
    entries = sorted(answer["Data"]["Files"], key=lambda entry: entry["Path"])
    if len(entries) >= _MODELSCOPE_LIMIT:
        raise DayzeroError(f"{hub['repo']} has too many files to list; download it and give its path")
    files = [
        Listed(path=str(entry["Path"]), size=int(entry["Size"]), sha256=entry.get("Sha256") or "")
        for entry in entries
        if entry.get("Type") != "tree"
    ]
    return max(entries, key=lambda entry: int(entry.get("CommittedDate") or 0)).get("Revision", ""), files


def choose(repo: str, names: Sequence[str], include: Sequence[str]) -> list[str]:
    """The files that a model's `include` asks for."""
    if not include or MISTRAL_FORMAT in include:
        return needed(repo, names, mistral_format=bool(include))
    if include[0].startswith(QUANTIZATION):
        return of_quantization(names, include[0].removeprefix(QUANTIZATION)) + matching(names, include[1:])
    return matching(names, include)


def matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Filter the names as `hf download --include` does: * crosses folders, and `name/` is a whole folder."""
    globs = [f"{pattern}*" if pattern.endswith("/") else pattern for pattern in patterns]
    return [name for name in names if any(fnmatchcase(name, glob) for glob in globs)]


def of_quantization(names: Sequence[str], wanted: str) -> list[str]:
    """The files of the GGUF model that `llama-server -hf` takes: by default Q4_K_M, or else the first."""
    models = sorted(gguf_models(names))
    pattern = re.compile(rf"(?<![a-z0-9]){re.escape(wanted or 'Q4_K_M')}[.-]", re.I)
    chosen = [name for name in models if pattern.search(name)] or ([] if wanted else models)
    return list(shards_of(chosen[0])) if chosen else []


def needed(repo: str, names: Sequence[str], *, mistral_format: bool = False) -> list[str]:
    """The files to fetch when the study has no `include`: one copy of the weights, and what goes with it."""
    unwanted = set(matching(names, _NOT_SERVED))
    kept = [name for name in names if name not in unwanted]
    if matching(kept, ["*.safetensors"]):
        unwanted.update(matching(kept, ["*pytorch_model*.bin*", "consolidated*.pth", "*.gguf"]))
    if mistral_format and matching(kept, ["consolidated*.safetensors"]):
        unwanted.update(matching(kept, ["model*.safetensors*"]))
    elif matching(kept, ["model*.safetensors"]):
        unwanted.update(matching(kept, ["consolidated*.safetensors*"]))
    kept = [name for name in kept if name not in unwanted]
    choices = gguf_models(kept)
    if len(choices) > 1:
        raise DayzeroError(f"{repo} has several GGUF models; name one with include: {', '.join(choices)}")
    return kept
