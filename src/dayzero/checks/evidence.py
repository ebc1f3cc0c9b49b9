"""Keeps every request and raw reply of a check, with media by hash and without keys."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dayzero.checks.chat import Reply
from dayzero.files import write_atomic
from dayzero.redaction import mask_values

_DATA_URL = re.compile(
    r"data:(?:image|video)/(\w{1,16});base64,((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2,3}==?)?)"
)


def exchange(reply: Reply) -> dict[str, Any]:
    return {
        "request": reply.request,
        "status": reply.status,
        "reply": reply.text,
        "breach": reply.breach,
        "ttft_ms": reply.ttft_ms,
        "e2e_ms": reply.e2e_ms,
    }


def keep(folder: Path, check: str, content: dict[str, Any], secrets: Iterable[str]) -> str:
    """Writes the evidence and returns its file's name. Each medium becomes media/<sha256>.<type>."""

    def stored(url: re.Match[str]) -> str:
        data = base64.b64decode(url[2] + "==")
        name = f"media/{hashlib.sha256(data).hexdigest()}.{url[1]}"
        if not (folder / name).exists():
            write_atomic(folder / name, data)
        return name

    # Replies are JSON inside JSON, so a key may stand there escaped once or twice.
    once = {json.dumps(secret, ensure_ascii=False)[1:-1] for secret in secrets}
    spellings = once | {json.dumps(secret, ensure_ascii=False)[1:-1] for secret in once}
    plain = _DATA_URL.sub(stored, json.dumps(content, indent=1, ensure_ascii=False))
    name = f"evidence/{check.replace('/', '--').replace('%', '')}.json"
    write_atomic(folder / name, (mask_values(plain, spellings) + "\n").encode(errors="replace"))
    return name
