"""Asks a server whether it really serves. A health route can answer 200 at zero tokens a second."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import requests

from dayzero.engines.endpoint import Endpoint, Unreachable
from dayzero.errors import DayzeroError


class NotReady(DayzeroError):
    """Waiting may help."""


def require_health(endpoint: Endpoint, route: str) -> None:
    status = endpoint.call(route, timeout=30).status_code
    # A server without this route, or with a key on it, is up; the token decides.
    if status >= 500:
        raise NotReady(f"{route} answers HTTP {status}")


def identify(endpoint: Endpoint) -> Endpoint:
    """Fill in the served name and the context length from what the server lists."""
    try:
        models = endpoint.models()
    except DayzeroError as error:
        if not endpoint.model or isinstance(error, Unreachable):
            raise
        return endpoint
    entry = (
        next((each for each in models if each["id"] == endpoint.model), {}) if endpoint.model else models[0]
    )
    listed = entry.get("max_model_len")
    context = endpoint.context or (listed if isinstance(listed, int) else None)
    return replace(endpoint, model=endpoint.model or str(entry["id"]), context=context)


def require_token(endpoint: Endpoint, timeout: float) -> None:
    """Generate one token, as a completion or, for a gateway that has only that, as a chat."""
    common = {"model": endpoint.model, "max_tokens": 1, "temperature": 0, "stream": True}
    refusals = []
    for route, prompt in (
        ("/v1/completions", {"prompt": "Hello"}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hello"}]}),
    ):
        with endpoint.call(route, common | prompt, timeout=timeout, stream=True) as reply:
            status, text = reply.status_code, _read(reply, timeout)
        if status == 200 and any(map(_is_output, text.splitlines())):
            return
        refusals.append((status, f"{route} gave no token (HTTP {status}: {' '.join(text.split())[:300]})"))
    hopeless = all(400 <= status < 500 and status != 429 for status, _ in refusals)
    raise (DayzeroError if hopeless else NotReady)(refusals[0][1])


def _read(reply: requests.Response, timeout: float) -> str:
    """With a deadline of its own, since keep-alive comments would hold a hung request open for ever."""
    deadline, text = time.monotonic() + timeout, ""
    with suppress(requests.RequestException):
        for chunk in reply.iter_content(None):
            text = text[-65_536:] + chunk.decode(errors="replace")
            if time.monotonic() > deadline:
                raise NotReady(f"it gave no token within {timeout:g} s")
    return text


def _is_output(line: str) -> bool:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        choice: dict[str, Any] = json.loads(line.removeprefix("data:"))["choices"][0]
        said = choice.get("text") or (choice.get("delta") or {}).get("content")
        return bool(said) or choice.get("finish_reason") in ("length", "stop")
    return False


def engine_version(endpoint: Endpoint) -> str | None:
    if endpoint.dialect.version:
        route, key = endpoint.dialect.version
        with suppress(Unreachable, ValueError, LookupError, TypeError):
            return str(endpoint.call(route).json()[key])
    return None
