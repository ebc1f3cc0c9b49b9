"""Checks that the GPUs are the ones that the study expects, are healthy, and are free."""

import re
from collections import Counter
from collections.abc import Iterator
from math import inf

from dayzero.hardware.vendors import VENDORS
from dayzero.probes.setting import Device, Setting, Verdict, uses_cards
from dayzero.records.telemetry import CONTEXT_MIB

_MEMORY_SHARE = 0.93  # an H200 is sold with 141 GB and shows 140.4 GiB; an L4 with 24, and shows 22.5
_IDLE_SHARE = 0.1  # more than an idle card of any vendor holds


def as_expected(setting: Setting) -> Verdict:
    survey = setting.survey
    if not uses_cards(setting.deployment, setting.process):
        return Verdict("skipped", "this process uses no cards")
    if not survey.cards:
        return _verdict_without_cards(setting)
    models = Counter(card.model for card in survey.cards)
    found = ", ".join(f"{count} × {model}" for model, count in models.items())
    sizes = [f"{card.total_mib / 1024:.1f} GiB" for card in survey.cards if card.total_mib]
    limits = [f"{card.power_limit_w:.0f} W" for card in survey.cards if card.power_limit_w]
    facts = {
        survey.vendor.noun: found,
        "Memory per card": ", ".join(dict.fromkeys(sizes)),
        "Power limit": ", ".join(dict.fromkeys(limits)),
        "Driver": survey.driver or "",
    }
    facts = {name: value for name, value in facts.items() if value}
    evidence = {"cards": [card.model_dump() for card in survey.cards]}
    if unmet := list(_unmet_expectations(setting)):
        remedy = "run it on such cards, choose them with `devices:`, or correct `expect:`"
        return Verdict("fail", f"found {found}, but {'; '.join(unmet)}", remedy, facts, evidence)
    return Verdict("pass", found, facts=facts, evidence=evidence)


def _verdict_without_cards(setting: Setting) -> Verdict:
    survey, expect = setting.survey, setting.expect
    driver_error = survey.error and f"the driver did not answer ({survey.error})"
    reason = survey.unseen or driver_error or "none is visible"
    tools = " or ".join(vendor.tool for vendor in VENDORS.values())
    remedy = (
        f"check {tools} on the host, `devices:` and the visible-devices variable, and that "
        "the container is given the cards; for a study on the CPU, set expect.accelerator: none"
    )
    if expect.accelerator or expect.count or expect.model or expect.memory_gib:
        return Verdict("fail", f"the expected cards cannot be confirmed: {reason}", remedy)
    if survey.error or setting.launch.devices:
        return Verdict("warn", f"no card was found: {reason}", remedy)
    return setting.skipped("no accelerator is visible, and none is expected")


def _unmet_expectations(setting: Setting) -> Iterator[str]:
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
    """Whether each word of `expected` is a whole word of the GPU's name.

    An H200 is not an H20, and an L40S is not an L40. But a digit may follow a letter: a 910B3 is a 910B.
    """
    spaced = re.sub("|".join(VENDORS), r"\g<0> ", expected.lower())  # as in Ascend910B
    for word in re.findall(r"[a-z\d]+", spaced):
        word_end = r"(?![a-z\d])" if word[-1].isdigit() else r"(?![a-z])"
        if not re.search(rf"(?<![a-z\d]){word}{word_end}", model.lower()):
            return False
    return True


def memory_errors(setting: Setting) -> Verdict:
    cards = [card for card in setting.survey.cards if card.uncorrected is not None or card.health]
    if not cards:
        return setting.skipped("no card reports memory errors or health")
    failures, warnings = [], []
    for card in cards:
        if card.uncorrected:
            failures.append(f"card {card.index} has {card.uncorrected} uncorrected memory errors")
        if card.corrected:
            warnings.append(f"card {card.index} has {card.corrected} corrected memory errors")
        if card.health not in (None, "OK"):
            problems = warnings if card.health == "Warning" else failures
            problems.append(f"card {card.index} reports: {card.health}")
    if failures or warnings:
        remedy = "have the host's operator examine the card, or leave it out with `devices:`"
        return Verdict("fail" if failures else "warn", "; ".join(failures + warnings), remedy)
    if any(card.uncorrected is not None for card in cards):
        return Verdict("pass", "no memory errors since the driver was loaded")
    return Verdict("pass", "every card reports good health")


def occupancy(setting: Setting) -> Verdict:
    cards = [card for card in setting.survey.cards if card.pids is not None or card.memory_mib is not None]
    if not cards:
        return setting.skipped("no card reports what runs on it")
    taken = [
        card for card in cards if card.pids or (card.memory_mib or 0) > (card.total_mib or inf) * _IDLE_SHARE
    ]
    # A display can use this much memory too, so this is only a warning.
    should_be_empty = not setting.survey.vendor.uses_memory_when_idle
    maybe_taken = [card for card in cards if should_be_empty and (card.memory_mib or 0) > CONTEXT_MIB]
    if not (taken or maybe_taken):
        return Verdict("pass", "nothing else runs on the cards")
    summary = "; ".join(_describe_use(card) for card in taken or maybe_taken)
    remedy = "stop it, or choose free cards with `devices:`"
    return Verdict("fail" if taken else "warn", summary, remedy)


def _describe_use(card: Device) -> str:
    user = f"pid {', '.join(map(str, card.pids))}" if card.pids else "a process that is hidden from here"
    memory = f" ({card.memory_mib:,} MiB)" if card.memory_mib else ""
    return f"card {card.index} is used by {user}{memory}"
