"""How much of a workload one round sends."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

from dayzero.errors import DayzeroError
from dayzero.load.workloads.base import Session, Workload
from dayzero.study.cases import Case

_MOST_DROPPED_IN_A_ROW = 100_000


def warmups_of(case: Case) -> int:
    if case.warmups is not None:
        return case.warmups
    return 1 if case.kind == "media" else max(case.concurrency or 1, len(case.mix))


def sessions_of_round(workload: Workload, first: int = 0, requests: int | None = None) -> Iterator[Session]:
    """Take as many sessions as one round of the case sends. A step of a search gives the other arguments."""
    case, sessions = workload.case, workload.sessions(first)
    if case.sessions and not case.slo:
        return take(sessions, case, count=case.sessions)
    if (case.slo or case.requests or case.duration) and not case.counts_dropped:
        return take(sessions, case, requests=requests or case.request_count)
    return take(islice(sessions, case.last_row), case)


def take(
    sessions: Iterable[Session], case: Case, *, count: float = math.inf, requests: int | None = None
) -> Iterator[Session]:
    """Take sessions until `count` of them have had a request, or cut the last one short at `requests`."""
    sent = dropped_in_a_row = 0
    for session in sessions:
        dropped_in_a_row = 0 if session.requests else dropped_in_a_row + 1
        if dropped_in_a_row > _MOST_DROPPED_IN_A_ROW:
            break
        if requests and sent + len(session.requests) > requests:
            session.requests, session.dropped = session.requests[: requests - sent], 0
        yield session
        sent += len(session.requests)
        count -= bool(session.requests)
        if sent == requests or not count:
            return
    if not sent or dropped_in_a_row > _MOST_DROPPED_IN_A_ROW:
        raise DayzeroError(
            f"the requests of case {case.name} do not fit the context; "
            "give it shorter ones, or a longer context"
        )
