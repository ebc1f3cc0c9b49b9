"""The real search and choice on simulated servers. benchmarks/sizing.py has the method, and runs more."""

import random
from dataclasses import replace

import pytest
from batching_server import Lengths, Server
from sizing import GOAL, Study, shares, trial

from dayzero.rules.goal import Answer

SIZED = GOAL.model_copy(update={"demand": 1})
SERVER = Server(10, 0.1, 0.05, slots=64, decodes_during_prefill=True)


def test_a_few_servers_meet_every_target():
    counts = shares([trial(number) for number in (0, 1, 3, 4)])
    assert all(total for _, total in counts.values())
    for name, (count, total) in counts.items():
        assert count == (total if name.startswith(("enough", "lean")) else 0), name


class SomeLongPrompts:
    """8% of them take 800 ms to their first token even alone."""

    def draw(self, chance: random.Random):
        return 16_000 if chance.random() < 0.08 else 50, 16


@pytest.mark.parametrize(
    ("server", "lengths"),
    [
        (SERVER, SomeLongPrompts()),
        (replace(SERVER, base_ms=50), Lengths(128, 256)),  # the TPOT of a lone request is over the limit
    ],
)
def test_a_search_gives_up_soon_where_no_rate_can_hold(server, lengths):
    study = Study(server, lengths, SIZED, "seed")
    assert not Answer(study.searches).best
    assert study.search_s / len(study.searches) < 15 * 60
