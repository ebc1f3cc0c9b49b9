"""Gives each deployment all its keys: the study's, those of the one that it extends, and its own."""

from pydantic import ConfigDict, JsonValue

from dayzero.errors import suggest
from dayzero.study.deployments import Shared
from dayzero.study.fields import Strict
from dayzero.study.flags import with_settings
from dayzero.study.schema import MAX_DEPLOYMENTS
from dayzero.study.source import Keys, Mistake, Mistakes, mapping
from dayzero.study.sweep import with_candidates
from dayzero.study.weights import lacks_source

STUDY_KEYS = ("study", "title", "report", "margin", "goal", "deployments")
"""The top-level keys that belong to the study. The others are handed down to its deployments."""
IGNORED_PREFIXES = ("x-", ".")
"""A top-level key that starts with one of these only holds YAML anchors."""
MERGED_KEYS = ("timeouts", "validity", "expect", "container", "kubernetes", "env", "fidelity")
"""These are merged key by key with the inherited value. Any other key replaces that value."""
DERIVED_KEYS = {"name": "served_name", "recipe": "extends", "swept": "sweep", "capacity": "cases"}
"""Fields of a deployment that the reader fills in, each with the key that a study may have meant."""


class Variants(Strict):
    """The keys that make one deployment from another. The reader resolves them, so no record has them."""

    model_config = ConfigDict(defer_build=True)  # it only describes these keys, and validates nothing

    extends: str | None = None
    """Another deployment, whose keys this one takes first. Its `sweep` is not taken."""
    flags: dict[str, JsonValue] | None = None
    """Changes to the server's own arguments, one value each. `true` adds a bare flag, and `null` removes
    one."""
    sweep: dict[str, JsonValue] | tuple[dict[str, JsonValue], ...] | None = None
    """Flags and variables with the values to try: a grid, or a list of grids. See docs/sweeps.md."""


def resolve(data: Keys, *, literal: bool) -> tuple[Keys, Mistakes]:
    """Return the keys of a `Study`, with a deployment for each candidate. One with a mistake is left out."""
    known = [*STUDY_KEYS, *Shared.model_fields]
    unknown = (key for key in data if key not in known and not key.startswith(IGNORED_PREFIXES))
    found: Mistakes = [((key,), f"unknown key; {suggest(key, known)}") for key in unknown]
    study = {key: data[key] for key in STUDY_KEYS if key in data}
    shared = {key: data[key] for key in Shared.model_fields if key in data}
    typed = mapping(data.get("deployments"))
    deployments: dict[str, Keys] = {}
    for name in typed:
        try:
            merged = _merge(shared, _extended(data, name, (), literal=literal))
            recipe = {key: value for key, value in merged.items() if value is not None} | {"name": name}
            for keys in with_candidates(recipe, typed[name].get("sweep"), literal=literal):
                if keys["name"] != name and keys["name"] in typed:
                    problem = f"the sweep of {name} makes a candidate of this name; rename this deployment"
                    raise Mistake(("deployments", keys["name"]), problem)
                deployments[keys["name"]] = keys
        except Mistake as mistake:
            found.append((mistake.place, mistake.message))
        if len(deployments) > MAX_DEPLOYMENTS:
            problem = f"more than the limit of {MAX_DEPLOYMENTS}, candidates included; split the study"
            return study | {"deployments": {}}, [*found, (("deployments",), problem)]
    return study | {"deployments": deployments} if typed else study, found


def _extended(data: Keys, name: str, seen: tuple[str, ...], *, literal: bool) -> Keys:
    """Return a deployment's keys with `extends`, `flags` and a list of `cases` resolved.

    `seen` holds the deployments that extend this one.
    """
    place, deployments = ("deployments", name), data["deployments"]
    if not isinstance(deployments[name], dict):
        raise Mistake(place, "expected keys such as engine and command, indented below it")
    own = dict(deployments[name])
    for key, meant in DERIVED_KEYS.items():
        if key in own:
            raise Mistake((*place, key), f"unknown key; did you mean {meant}?")
    own.pop("sweep", None)  # a deployment that extends this one gets the recipe alone
    base, flags = own.pop("extends", None), own.pop("flags", None)
    inherited: Keys = {}
    if base is not None:
        base = str(base)
        if base not in deployments:
            raise Mistake((*place, "extends"), f"there is no deployment {base}; {suggest(base, deployments)}")
        if base in (*seen, name):
            raise Mistake((*place, "extends"), "deployments cannot extend each other in a circle")
        inherited = _extended(data, base, (*seen, name), literal=literal)
    if isinstance(own.get("cases"), list):
        families = mapping(data.get("cases")) | mapping(inherited.get("cases"))
        for listed in map(str, own["cases"]):
            if listed not in families:
                raise Mistake((*place, "cases"), f"there is no case {listed}; {suggest(listed, families)}")
        own["cases"] = {listed: families[listed] for listed in map(str, own["cases"])}
    if base is not None:
        own = _merge(inherited, own)
    if flags is not None:
        own["command"] = with_settings(own.get("command"), flags, (*place, "flags"), literal=literal)
    return own


def _merge(base: Keys, own: Keys) -> Keys:
    """Merge a deployment's own keys over inherited ones.

    A key replaces the inherited one, also if it is empty. Groups of settings merge key by key, as does a
    model that names no source of its own.
    """
    merged = base | own
    for key, value in own.items():
        if isinstance(value, dict) and (key in MERGED_KEYS or (key == "model" and lacks_source(value))):
            merged[key] = mapping(base.get(key)) | value
    return merged


def origin_of(name: str, deployments: dict[str, Keys]) -> str:
    """The deployment in which this one's commands are written: itself, or one that it extends."""
    own = deployments[name]
    has_its_own = own.get("extends") is None or own.get("command") is not None or own.get("processes")
    return name if has_its_own else origin_of(str(own["extends"]), deployments)
