"""Checks that a server really generates tokens. A health route can answer 200 while it generates none."""

import json
import re
import time
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import requests

from dayzero.engines.endpoint import Endpoint, NoModels, Unreachable, redirection
from dayzero.errors import DayzeroError
from dayzero.probes.diagnosis import log_end
from dayzero.study.command import parse_command
from dayzero.study.fields import fingerprint
from dayzero.study.kinds import LIMIT_FIELDS

_SILENCE_S = 60
_PROMPTS: dict[str, dict[str, Any]] = {
    "/v1/completions": {"prompt": "Hello"},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hello"}]},
}
_LISTENING = re.compile(r"(?:running|listening|server(?: \d+)?) on https?://[\w.:\[\]-]+:(\d+)", re.I)


class NotReady(DayzeroError):
    """The server is not ready yet, but may be later."""


def require_health(endpoint: Endpoint, route: str) -> None:
    status = endpoint.call(route, timeout=30).status_code
    # A server that lacks this route, or wants a key for it, is up. Generating a token is the real test.
    if status >= 500:
        raise NotReady(f"{route} answers HTTP {status}")


def refuse_other_port(log: Path, port: int, command: str) -> None:
    """Raise if the log says that the server listens on another port, and has then been silent."""
    ports = _LISTENING.findall(log_end(log))
    if not ports or str(port) in ports or "PORT" in parse_command(command).variables_read:
        return
    if time.time() - log.stat().st_mtime > _SILENCE_S:
        raise DayzeroError(
            f"it listens on port {ports[-1]}, and not on {port}; give it $PORT, or add `port: {ports[-1]}`"
        )


def identify(endpoint: Endpoint, *, launched: bool = False) -> Endpoint:
    """Fill in the served name and the context length from what the server lists.

    A frontend that dayzero launched may list no model until its workers have loaded.
    """
    try:
        models = endpoint.models()
    except NoModels as error:
        if endpoint.model:
            return endpoint
        if launched and error.status not in (401, 403) and not _answers_chat(endpoint):
            raise NotReady(f"it lists no model yet (HTTP {error.status})") from None
        raise
    name = endpoint.model or models[0]["id"]
    listed = next((model.get("max_model_len") for model in models if model["id"] == name), None)
    context = endpoint.context or (listed if isinstance(listed, int) else None)
    return replace(endpoint, model=str(name), context=context)


def _answers_chat(endpoint: Endpoint) -> bool:
    """Whether it serves already, and just has no list of models."""
    body = {"model": "unknown", "max_tokens": 1} | _PROMPTS["/v1/chat/completions"]
    return endpoint.call("/v1/chat/completions", body, timeout=30).status_code == 200


def require_token(endpoint: Endpoint, timeout: float, *, launched: bool = False) -> Endpoint:
    """Generate one token, as a completion or, for a gateway that has only that, as a chat.

    Return the endpoint with the name of the token limit that the server took.
    """
    # A hosted model may need extra_body, but a mistake in it must not cost a server that has loaded.
    extra_bodies = [endpoint.extra_body, {}] if endpoint.extra_body else [{}]
    refusals = []
    for extra_body, route in product(extra_bodies, _PROMPTS):
        status, text = _ask_for_token(endpoint, route, extra_body, timeout)
        if renamed := endpoint.with_newer_limit(status, text):
            endpoint = renamed
            status, text = _ask_for_token(endpoint, route, extra_body, timeout)
        if status == 200 and any(map(_is_output, text.splitlines())):
            return endpoint
        content = " ".join(endpoint.masked(text).split())[:300]
        refusals.append((status, f"{endpoint.address(route)} gave no token (HTTP {status}: {content})"))
    statuses = [status for status, _ in refusals]
    # If a server has only one of the two routes, the 404 of the other explains nothing.
    message = next((text for status, text in refusals if status != 404), refusals[0][1])
    if set(statuses) == {404}:
        with suppress(NoModels):
            if endpoint.model not in (names := [str(entry["id"]) for entry in endpoint.models()]):
                raise DayzeroError(f"{message}; it lists {', '.join(names[:5])}, so correct served_name")
        if launched:
            raise NotReady(message)
    if all(300 <= status < 500 and status != 429 for status in statuses):  # waiting would not help
        raise DayzeroError(message)
    raise NotReady(message)


def _ask_for_token(
    endpoint: Endpoint, route: str, extra_body: dict[str, Any], timeout: float
) -> tuple[int, str]:
    own = {name: value for name, value in extra_body.items() if name not in LIMIT_FIELDS}
    body = {"model": endpoint.model, "max_tokens": 1, "temperature": 0} | own | _PROMPTS[route]
    body = {name: value for name, value in body.items() if value is not None} | {"stream": True}
    with endpoint.call(route, body, timeout=timeout, stream=True) as reply:
        text = redirection(reply.headers["Location"]) if reply.is_redirect else _read_body(reply, timeout)
        return reply.status_code, text


def _read_body(reply: requests.Response, timeout: float) -> str:
    """Read the body within a total deadline. Keep-alive comments would defeat the timeout of each read."""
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
        content = choice.get("text") or (choice.get("delta") or {}).get("content")
        return bool(content) or choice.get("finish_reason") in ("length", "stop")
    return False


def engine_version(endpoint: Endpoint) -> str | None:
    if endpoint.dialect.version:
        route, key = endpoint.dialect.version
        with suppress(Unreachable, ValueError, LookupError, TypeError):
            return str(endpoint.call(route).json()[key])
    return None


def listed_model(endpoint: Endpoint) -> dict[str, str]:
    """Fingerprint the listed model, because a new server may serve other weights under the same name."""
    with suppress(DayzeroError):
        models = endpoint.models()
        entries = [entry for entry in models if entry["id"] == endpoint.model] or models
        if len(entries) == 1:
            facts = [entries[0].get(key) for key in ("id", "root", "max_model_len", "meta")]
            return {"the listed model": fingerprint(facts)}
    return {}
