"""Adds to a study what its goal needs: enough starts to choose by, and the search that sizes a fleet."""

from collections.abc import Iterator

from dayzero.study.cases import LIMITS, Case, Slo
from dayzero.study.deployments import Deployment
from dayzero.study.goal import DEFAULT_STARTS, Goal
from dayzero.study.schema import Study
from dayzero.study.source import Place

_LEAST_PER_STEP = 20
_RANGE = {"min_rate": 0.02, "max_rate": 100_000, "steps": 16}
"""The search begins at a guess from the ladder. At a lower rate, a single step would take hours."""


def prepare_for_goal(study: Study) -> None:
    """Replace the study's deployments. It comes before `share_contexts`, which must not limit a capacity."""
    if not (goal := study.goal):
        return
    ladders = {name: ladder for name, one in study.deployments.items() if (ladder := ladder_of(goal, one))}
    for name, (case, *_) in ladders.items():
        deployment, own_goal = study.deployments[name], goal.with_limits_of(case.slo)
        is_open = len(ladders) > 1 and "starts" not in deployment.model_fields_set and not deployment.url
        starts = starts_for_choice(deployment) if is_open else deployment.starts
        capacity = None
        if goal.demand and not own_goal.has_limits_of(case.slo):
            capacity = capacity_search(own_goal, case, 1 if deployment.url else starts)
        study.deployments[name] = deployment.replacing(starts=starts, capacity=capacity)


def starts_for_choice(deployment: Deployment) -> int:
    rounds = (deployment.rounds_of(case) for case in deployment.matrix if case.kind != "soak")
    return min([DEFAULT_STARTS, *rounds])


def ladder_of(goal: Goal, deployment: Deployment) -> list[Case]:
    return [case for case in deployment.matrix if goal.covers(case.family, case.name)]


def capacity_search(goal: Goal, case: Case, rounds: int) -> Case:
    """The requests of this case, at the rates that a search chooses. No load of the ladder enters its key."""
    return case.model_copy(
        update={
            "name": goal.capacity_case,
            "family": goal.capacity_case,
            "slo": Slo(**goal.model_dump(include=LIMITS), **_RANGE),
            "rounds": rounds,
            "requests": _LEAST_PER_STEP,
            "sessions": _LEAST_PER_STEP if case.sessions else None,
            "arrivals": "poisson",
            "client": "dayzero",
        }
        | dict.fromkeys(["concurrency", "rate", "speed", "duration"])
    )


def goal_mistakes(study: Study) -> Iterator[tuple[Place, str]]:
    """Yield what would make the goal's answer wrong."""
    if not (goal := study.goal):
        return
    deployments = list(study.deployments.values())
    if goal.demand and any(goal.capacity_case in deployment.cases for deployment in deployments):
        yield ("goal", "demand"), f"its search is named {goal.capacity_case}; give your case another name"
    prices = {deployment.name: deployment.price for deployment in deployments if deployment.price}
    if len({price.currency for price in prices.values()}) > 1:
        yield ("price",), "the deployments' prices are in different currencies; use one"
    gpus_by_price: dict[float, dict[int, str]] = {}
    for deployment in deployments:
        gpus = len(deployment.devices or ()) * deployment.nodes or deployment.expect.count
        if deployment.price and deployment.price.hour and gpus:
            gpus_by_price.setdefault(deployment.price.hour, {})[gpus] = deployment.name
    for sizes in gpus_by_price.values():
        if len(sizes) > 1:
            listed = " and ".join(f"{gpus} for {name}" for gpus, name in sizes.items())
            problem = f"one price.hour covers different numbers of GPUs ({listed})"
            yield ("price",), f"{problem}; give gpu_hour, or each deployment its own price"
