"""Expands a deployment's `sweep:` into candidates. The deployment as it is written is their recipe."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any

from dayzero.engines.registry import usual_spelling
from dayzero.redaction import is_secret_name, secrets_in
from dayzero.study import flags
from dayzero.study.command_edits import flag_setting, variable_setting, with_variable
from dayzero.study.fields import fingerprint
from dayzero.study.source import Keys, Mistake, Place, command_holders, mapping
from dayzero.wording import grouped

MAX_CANDIDATES = 64
"""The most combinations that one sweep may have."""
_MAX_KEYS = 32
_MAX_NAME = 64
_FINGERPRINT = len("-123456")
_KEY = re.compile(r"--?[A-Za-z][\w.+-]*|[A-Za-z_]\w*", re.ASCII)
_PLAIN = re.compile(r"[a-z0-9]+(?:[._-][a-z0-9]+)*")
_EXAMPLE = "{--max-num-seqs: [64, 256], VLLM_USE_DEEP_GEMM: [0, 1]}"

Values = dict[str, Any]
"""By flag or variable. True is a bare flag, and None is a flag or a variable that is absent."""


def with_candidates(recipe: Keys, stated: object, *, literal: bool) -> list[Keys]:
    """Return the keys of a deployment, and then those of each candidate of its sweep.

    `stated` is one grid or a list of them, as the study has it. `literal` is as for `read_with_changes`.
    """
    if stated is None:
        return [recipe]
    place = ("deployments", recipe["name"], "sweep")
    if recipe.get("url"):
        raise Mistake(place, "dayzero does not start a deployment with a url, so it cannot change its flags")
    grids = _grids(stated, place)
    listed: dict[str, list[Any]] = {}
    for grid in grids:
        for key, values in grid.items():
            if _is_flag(key) and (literal or "." not in key):  # in a key of JSON, false is a value
                values[:] = [None if value is False else value for value in values]
            elif not literal and not _is_read(key, recipe):
                flag = key.replace("_", "-")
                raise Mistake((*place, key), f"no command reads this variable; for a flag, write --{flag}")
            listed.setdefault(key, []).extend(values)
    for first, *others in grouped(filter(_is_flag, listed), usual_spelling).values():
        if others:
            raise Mistake(place, f"{first} and {others[0]} are the same flag; keep one spelling")
    if len(listed) > _MAX_KEYS:
        raise Mistake(place, f"more than the limit of {_MAX_KEYS} flags and variables")
    try:
        own = {key: _recipe_value(recipe, key, values, literal=literal) for key, values in listed.items()}
        members = [recipe | {"swept": own}]
        for name, changes in _candidates(recipe["name"], grids, own).items():
            derived = {"name": name, "recipe": recipe["name"], "swept": own | changes}
            members.append(_changed(recipe, changes, place, literal=literal) | derived)
    except ValueError as error:
        raise Mistake(place, str(error)) from None
    return members


def _candidates(recipe: str, grids: list[dict[str, list[Any]]], own: Values) -> dict[str, Values]:
    """Return what each candidate changes in the recipe's `own` values, by its name."""
    candidates: dict[str, Values] = {}
    for grid in grids:
        for combination in product(*grid.values()):
            # Sorted, so that the order of the keys changes neither a name nor a command.
            chosen = sorted(zip(grid, combination, strict=True), key=lambda pair: pair[0].lstrip("-").lower())
            if changes := {key: value for key, value in chosen if not _same(value, own[key])}:
                name = _name(recipe, changes)
                if candidates.get(name, changes) != changes:
                    name = _with_fingerprint(name, changes)
                candidates.setdefault(name, changes)
    return candidates


def _changed(recipe: Keys, changes: Values, place: Place, *, literal: bool) -> Keys:
    """Return the recipe's keys with other flags, and with other variables wherever it sets them."""
    holders, changed_flags = command_holders(recipe), {}
    for key, value in changes.items():
        if _is_flag(key):  # in a sweep, a switch that is absent is one that is off
            changed_flags[key] = False if value is None and "." not in key else value
        else:
            for holder in holders.values():
                _set_variable(holder, key, None if value is None else _text(value))
    keys = holders[()]
    if changed_flags:
        if not keys.get("command"):
            raise Mistake(place, "flags change a `command`; with `processes`, sweep a variable they read")
        keys["command"] = flags.with_settings(keys["command"], changed_flags, place, literal=literal)
    return keys


def _set_variable(holder: Keys, name: str, value: str | None) -> None:
    if isinstance(holder.get("command"), str):
        holder["command"] = with_variable(holder["command"], name, value)
    if isinstance(env := holder.get("env") or {}, dict):
        others = {key: setting for key, setting in env.items() if key != name}
        holder["env"] = others if value is None else others | {name: value}


def _is_flag(key: str) -> bool:
    return key.startswith("-")


def _is_read(key: str, settings: Keys) -> bool:
    """Whether a swept key can reach the server. Engines read only upper-case variables by themselves."""
    text = " ".join(str(settings.get(part, "")) for part in ("command", "processes", "env"))
    return _is_flag(key) or not key.islower() or bool(re.search(rf"\$\{{?{key}\b|(?<![\w-]){key}[=']", text))


def _grids(stated: object, place: Place) -> list[dict[str, list[Any]]]:
    if isinstance(stated, list) and stated:
        grids = [_grid(item, (*place, str(index))) for index, item in enumerate(stated)]
    else:
        grids = [_grid(stated, place)]
    total = sum(math.prod(map(len, grid.values())) for grid in grids)
    if total > MAX_CANDIDATES:
        raise Mistake(
            place,
            f"{total:,} combinations are more than the limit of {MAX_CANDIDATES}; "
            "give fewer values, or write a list of the combinations that matter",
        )
    return grids


def _grid(stated: object, place: Place) -> dict[str, list[Any]]:
    if not (isinstance(stated, dict) and stated):
        raise Mistake(place, f"expected flags or variables with their values, such as {_EXAMPLE}")
    grid = {}
    for key, listed in stated.items():
        if not _KEY.fullmatch(str(key)):
            raise Mistake(
                (*place, str(key)), f"expected a flag with its dashes or a variable, as in {_EXAMPLE}"
            )
        values = listed if isinstance(listed, list) else [listed]
        if not values:
            raise Mistake((*place, key), "expected at least one value")
        if is_secret_name(key) or any(secrets_in(_text(value)) for value in values):
            raise Mistake((*place, key), "a secret cannot be swept, since the report shows every swept value")
        grid[key] = list(values)
    return grid


def _text(value: object) -> str:
    return json.dumps(value) if isinstance(value, dict | list | bool) else str(value)


def _parsed(value: object) -> object:
    """Return the number or the JSON setting that a text spells, or else the value itself."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            if type(data := json.loads(value)) in (int, dict, list) or re.fullmatch(r"-?\d+\.\d+", value):
                return data
    return value


def _same(one: object, other: object) -> bool:
    if one is None or other is None:
        return one is other
    if isinstance(one, bool) or isinstance(other, bool):  # to Python, True equals 1
        return _text(one) == _text(other)
    return _parsed(one) == _parsed(other)


def _recipe_value(settings: Keys, key: str, listed: list[Any], *, literal: bool) -> object:
    """Return the recipe's value of a key. It is spelled as in the sweep, so that the frames group them."""
    command = str(settings.get("command") or "")
    read_flag = flag_setting if literal else flags.setting
    found: object = read_flag(command, key) if _is_flag(key) else variable_setting(command, key)
    if found is None and not _is_flag(key):
        found = mapping(settings.get("env")).get(key)
    return next((value for value in listed if _same(value, found)), _parsed(found))


def _name(recipe: str, changes: Values) -> str:
    """Name a candidate, as in vllm+kv-cache-dtype-fp8+max-num-seqs-64. No other candidate affects that.

    If that is too long, keys shrink to their initials, the longest first, so that the values still show.
    """
    labels = {key: re.sub(r"[\W_]+", "-", key.lower()).strip("-") for key in changes}
    words = {key: _words(value) for key, value in changes.items()}
    is_exact = all(
        value is None or value is True or words[key] == [_text(value).lower()]
        for key, value in changes.items()
    )

    def spelled() -> str:
        parts = (
            "-".join(["without", labels[key]] if value is None else [labels[key], *words[key]])
            for key, value in changes.items()
        )
        return "+".join([recipe, *parts])

    for key in sorted(labels, key=lambda key: -len(labels[key])):
        if len(spelled()) > (_MAX_NAME if is_exact else _MAX_NAME - _FINGERPRINT):
            labels[key] = "".join(word[:1] for word in labels[key].split("-"))
    name = spelled()
    fits = is_exact and len(name) <= _MAX_NAME and not name.endswith((".json", ".csv"))
    return name if fits else _with_fingerprint(name, changes)


def _words(value: object) -> list[str]:
    if value is None or value is True:
        return []
    return list(_plain_words(_parsed(value) if str(value).startswith(("{", "[")) else value))


def _plain_words(value: object) -> Iterator[str]:
    """Yield the parts of a value that a name may hold, leaving out paths and addresses as private."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _plain_words(item)
    elif _PLAIN.fullmatch(word := _text(value).lower()):
        yield word


def _with_fingerprint(name: str, changes: Values) -> str:
    digits = int(fingerprint({key: _parsed(value) for key, value in changes.items()}), 16) % 10**6
    return f"{name[: _MAX_NAME - _FINGERPRINT].rstrip('.+-_')}-{digits:06}"
