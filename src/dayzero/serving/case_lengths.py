"""Rejects cases whose lengths the model's config or chat template cannot serve, before the weights load."""

from pathlib import Path
from typing import Any

from dayzero.engines.registry import CONFIG_FLAGS, OVERRIDE_FLAGS, TEMPLATE_FLAGS
from dayzero.errors import DayzeroError
from dayzero.files import read_json
from dayzero.load.chat_template import ChatTemplate
from dayzero.study.cases import Shape
from dayzero.study.command_arguments import Invocation
from dayzero.study.deployments import Deployment


def require_lengths_fit(deployment: Deployment, folder: Path | None) -> None:
    """Raise if a case is too short for the chat template or too long for the context.

    `folder` holds the model's config and tokenizer. What cannot be decided from them is left to the server.
    """
    servers = (process.parsed.server for process in deployment.launches.values())
    calls = [call for call in servers if call and shows_all_flags(call)]
    if folder and calls and len(calls) == len(deployment.launches):
        _require_longer_than_template(deployment, folder, calls)
        _require_within_context(deployment, folder, calls)


def chat_inputs(deployment: Deployment) -> list[tuple[str, int, dict[str, Any]]]:
    """List each text-only chat request: its path in the study file, its input tokens and its extra fields."""
    found = []
    for name, family in deployment.cases.items():
        shares: dict[str, Shape] = {f"{name}.mix.{part}": share for part, share in family.mix.items()}
        for place, shape in (shares or {name: family}).items():
            if shape.api == "chat" and not shape.media and isinstance(shape.input_tokens, int):
                found.append(
                    (place, shape.input_tokens, deployment.extra_body | family.extra_body | shape.extra_body)
                )
    return found


def shows_all_flags(call: Invocation) -> bool:
    """False if a script, a config file or a word such as $EXTRA may hold flags that cannot be seen here."""
    has_variable = call.engine and any("$" in word.raw for word in call.positionals if word != call.model)
    return not (call.script or has_variable or call.flag(*CONFIG_FLAGS))


def _require_longer_than_template(deployment: Deployment, folder: Path, calls: list[Invocation]) -> None:
    if any(flag.name.startswith(TEMPLATE_FLAGS) for call in calls for flag in call.flags):
        return
    for place, tokens, fields in chat_inputs(deployment):
        added = ChatTemplate(folder, fields).added_tokens()
        if added is not None and tokens <= added:
            raise DayzeroError(
                f"deployments.{deployment.name}: cases.{place} has input_tokens: {tokens}, but the model's "
                f"chat template alone takes {added}; raise input_tokens above that, or use `api: completions`"
            )


def _require_within_context(deployment: Deployment, folder: Path, calls: list[Invocation]) -> None:
    """Check the cases against config.json, where the engine reads its context from if no flag sets it."""
    for call in calls:
        if not call.facts or call.facts.slot_flags or call.flag(*call.facts.context_flags, *OVERRIDE_FLAGS):
            return
    config = read_json(folder / "config.json")
    if isinstance(config.get("text_config"), dict):
        config = config["text_config"]
    context = config.get("max_position_embeddings")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    other_limits = {"max_sequence_length", "seq_length", "max_seq_len", "model_max_length"} & config.keys()
    if deployment.context or not isinstance(context, int) or "factor" in str(rope) or other_limits:
        return
    for case in deployment.matrix:
        if case.context > context:
            raise DayzeroError(
                f"deployments.{deployment.name}: case {case.name} needs {case.context:,} tokens of context, "
                f"but the model's config.json allows {context:,}; shorten the case"
            )
