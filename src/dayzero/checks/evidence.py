"""Stores every request and raw reply of a check. Media are stored by hash, and keys are masked."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from dayzero.files import write_atomic
from dayzero.records.base import Part
from dayzero.records.checks import EvidenceFile
from dayzero.records.privacy import Answer, Mark, Public, Said
from dayzero.redaction import map_texts, mask_values

_DATA_URL = re.compile(
    r"data:(?:image|video)/(\w{1,16});base64,((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2,3}==?)?)"
)


class Exchange(Part):
    request: Annotated[dict[str, Any], Mark.SETTING]
    status: int | None
    reply: Answer
    breach: Said | None = None
    ttft_ms: float | None = None
    e2e_ms: float | None = None


class Evidence(EvidenceFile):
    """Everything that one check received. Together with the study, it is enough to judge the check again."""

    group: Public
    check: Public
    definitions: int = 1
    """The version of the rules that judged it; see records/definitions.py."""
    context: int | None = None
    """The deployment's context length, as stated or as the server listed it."""
    token_counts: list[int] = []
    counted_by: Public | None = None
    exchanges: list[Exchange]


def file_name(check: str) -> str:
    """The path of a check's evidence, relative to the attempt's folder."""
    return f"evidence/{check.replace('/', '--').replace('%', '')}.json"


def keep(folder: Path, check: str, content: dict[str, Any], secrets: Iterable[str]) -> str:
    """Write the evidence and return its file's name. Each image or video becomes media/<sha256>.<type>."""

    def store_media(url: re.Match[str]) -> str:
        data = base64.b64decode(url[2] + "==")
        name = f"media/{hashlib.sha256(data).hexdigest()}.{url[1]}"
        if not (folder / name).exists():
            write_atomic(folder / name, data)
        return name

    without_media = map_texts(content, lambda text: _DATA_URL.sub(store_media, text))
    write_atomic(folder / file_name(check), masked_json(without_media, secrets))
    return file_name(check)


def masked_json(content: dict[str, Any], secrets: Iterable[str], indent: int | None = 1) -> bytes:
    # Replies are JSON inside JSON, so a key may stand there escaped once or twice.
    once = {json.dumps(secret, ensure_ascii=False)[1:-1] for secret in secrets}
    spellings = once | {json.dumps(secret, ensure_ascii=False)[1:-1] for secret in once}
    text = json.dumps(content, indent=indent, ensure_ascii=False)
    return (mask_values(text, spellings) + "\n").encode(errors="replace")
