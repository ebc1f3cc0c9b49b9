"""Are the cards the ones that the study expects, in good health, and free?"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from math import inf

from dayzero.probes.setting import Device, Setting, Verdict
from dayzero.records.telemetry import CONTEXT_MIB

_MEMORY_SHARE = 0.93  # an H200 is sold with 141 GB and shows 140.4 GiB; an L4 with 24, and shows 22.5
_IDLE_SHARE = 0.1  # an idle Ascend chip holds 3 GiB of its 32 or 64


def as_expected(setting: Setting) -> Verdict:
    survey = setting.survey
    if not setting.uses_cards:
        return Verdict("skipped", "this process uses no cards")
    if not survey.cards:
        return _none_found(setting)
    models = Counter(card.model for card in survey.cards)
    found = ", ".join(f"{count} × {model}" for model, count in models.items())
    facts = {
        "GPUs" if survey.accelerator == "nvidia" else "NPUs": found,
        "Memory per card": _distinct(f"{c.total_mib / 1024:.1f} GiB" for c in survey.cards if c.total_mib),
        "Power limit": _distinct(f"{c.power_limit_w:.0f} W" for c in survey.cards if c.power_limit_w),
        "Driver": survey.driver or "",
    }
    facts = {name: value for name, value in facts.items() if value}
    evidence = {"cards": [card.model_dump(exclude={"pids"}) for card in survey.cards]}
    if unmet := list(_unmet(setting)):
        remedy = "run it on such cards, choose them with `devices:`, or correct `expect:`"
        return Verdict("fail", f"found {found}, but {'; '.join(unmet)}", remedy, facts, evidence)
    return Verdict("pass", found, facts=facts, evidence=evidence)


def _distinct(values: Iterator[str]) -> str:
    return ", ".join(dict.fromkeys(values))


def _none_found(setting: Setting) -> Verdict:
    survey = setting.survey
    reason = (
        survey.unseen or (survey.error and f"the driver did not answer ({survey.error})") or "none is visible"
    )
    remedy = (
        "check nvidia-smi or npu-smi on the host, `devices:` and the visible-devices variable, and that "
        "the container is given the cards; for a study on the CPU, set expect.accelerator: none"
    )
    if setting.expects_cards:
        return Verdict("fail", f"the expected cards cannot be confirmed: {reason}", remedy)
    if survey.error or setting.launch.devices:
        return Verdict("warn", f"no card was found: {reason}", remedy)
    return setting.skipped("no accelerator is visible, and none is expected")


def _unmet(setting: Setting) -> Iterator[str]:
    expect, cards, devices = setting.expect, setting.survey.cards, setting.launch.devices
    if expect.accelerator not in (None, setting.survey.accelerator):
        yield f"expect.accelerator is {expect.accelerator}"
    if expect.count not in (None, len(cards)):
        yield f"expect.count is {expect.count}"
    elif devices and len(cards) < len(devices):
        yield f"`devices:` lists {len(devices)}"
    if expect.model and not all(_is_model(expect.model, card.model) for card in cards):
        yield f"expect.model is {expect.model}"
    if expect.memory_gib:
        smallest = min(card.total_mib or 0 for card in cards) / 1024
        if smallest < expect.memory_gib * _MEMORY_SHARE:
            has = f"one has {smallest:.1f}" if smallest else "the memory of one cannot be read"
            yield f"expect.memory_gib is {expect.memory_gib:g} and {has}"


def _is_model(expected: str, model: str) -> bool:
    """Each word must be there whole, so an H200 is no H20 and an L40S no L40; but a 910B3 is a 910B."""
    return all(
        re.search(
            rf"(?<![a-z\d]){word}" + (r"(?![a-z\d])" if word[-1].isdigit() else r"(?![a-z])"), model.lower()
        )
        for word in re.findall(r"[a-z\d]+", expected.lower().replace("ascend", "ascend "))
    )


def memory_errors(setting: Setting) -> Verdict:
    cards = [card for card in setting.survey.cards if card.uncorrected is not None or card.health]
    if not cards:
        return setting.skipped("no card reports memory errors or health")
    evidence = {
        "cards": [card.model_dump(include={"index", "uncorrected", "corrected", "health"}) for card in cards]
    }
    grave = [f"card {c.index} has {c.uncorrected} uncorrected memory errors" for c in cards if c.uncorrected]
    mild = [f"card {c.index} has {c.corrected} corrected memory errors" for c in cards if c.corrected]
    for card in cards:
        if card.health not in (None, "OK"):
            (mild if card.health == "Warning" else grave).append(f"card {card.index} reports: {card.health}")
    if grave or mild:
        remedy = "have the host's operator examine the card, or leave it out with `devices:`"
        return Verdict("fail" if grave else "warn", "; ".join(grave + mild), remedy, evidence=evidence)
    counted = any(card.uncorrected is not None for card in cards)
    summary = "no memory errors since the driver was loaded" if counted else "every card reports good health"
    return Verdict("pass", summary, evidence=evidence)


def occupancy(setting: Setting) -> Verdict:
    cards = [card for card in setting.survey.cards if card.pids is not None or card.memory_mib is not None]
    if not cards:
        return setting.skipped("no card reports what runs on it")
    evidence = {"cards": [card.model_dump(include={"index", "pids", "memory_mib"}) for card in cards]}
    taken = [
        card for card in cards if card.pids or (card.memory_mib or 0) > (card.total_mib or inf) * _IDLE_SHARE
    ]
    # A display holds this much too, so it only warns.
    touched = [
        c for c in cards if setting.survey.accelerator == "nvidia" and (c.memory_mib or 0) > CONTEXT_MIB
    ]
    if not (taken or touched):
        return Verdict("pass", "nothing else runs on the cards", evidence=evidence)
    summary = "; ".join(
        f"card {card.index} is used by "
        + (f"pid {', '.join(map(str, card.pids))}" if card.pids else "a process that is hidden from here")
        + (f" ({card.memory_mib:,} MiB)" if card.memory_mib else "")
        for card in taken or touched
    )
    remedy = "stop it, or choose free cards with `devices:`"
    return Verdict("fail" if taken else "warn", summary, remedy, evidence=evidence)


def through_nvidia_smi(setting: Setting) -> Setting:
    """For an image without Python, such as llama.cpp's: the container runtime adds nvidia-smi to all."""
    query = "index,name,memory.total,memory.used,ecc.errors.uncorrected.volatile.total,driver_version"
    script = (
        'exec nvidia-smi ${CUDA_VISIBLE_DEVICES+"--id=$CUDA_VISIBLE_DEVICES"} '
        f"--query-gpu={query} --format=csv,noheader,nounits"
    )
    done = setting.shell.run(["sh", "-c", script], timeout=setting.timeout)
    rows = [
        row for line in done.stdout.splitlines() if len(row := line.split(", ")) == 6 and row[0].isdigit()
    ]
    if done.returncode or not rows:
        return setting
    cards = []
    for index, model, *figures, _ in rows:
        total, used, errors = (int(figure) if figure.isdigit() else None for figure in figures)
        cards.append(
            Device(index=int(index), model=model, total_mib=total, memory_mib=used, uncorrected=errors)
        )
    found = {"accelerator": "nvidia", "cards": cards, "driver": rows[0][-1]}
    return replace(setting, survey=setting.survey.model_copy(update=found))
