"""Lets deployments that differ only in `extra_body` use one start of their server."""

from dayzero.study.deployments import SERVER_KEYS, Deployment
from dayzero.study.schema import Study


def first_sharers(study: Study) -> dict[str, str]:
    """Map each deployment to the first deployment that it shares starts with, which may be itself.

    Identical deployments never share, because they exist to show how much two starts differ.
    """
    groups: list[list[Deployment]] = []
    for deployment in study.deployments.values():
        for group in groups:
            if all(_can_share(deployment, member) for member in group):
                group.append(deployment)
                break
        else:
            groups.append([deployment])
    return {member.name: group[0].name for group in groups for member in group}


def _can_share(one: Deployment, other: Deployment) -> bool:
    if one.url or one.extra_body == other.extra_body:
        return False
    # These do not change the server, but a start is probed, watched and called with them.
    used_by_start = ("context", "api_key_env", "expect", "waive", "telemetry_interval")
    return all(getattr(one, key) == getattr(other, key) for key in (*used_by_start, *SERVER_KEYS))


def secrets_of_sharers(study: Study, deployment: Deployment) -> frozenset[str]:
    """The secrets of all deployments that share a start. Requests of any of them may reach its log."""
    sharers = first_sharers(study)
    names = [name for name, first in sharers.items() if first == sharers[deployment.name]]
    return frozenset(secret for name in names for secret in study.deployments[name].secrets())
