"""A whole study from a real GPU, read by today's code."""

from pathlib import Path

from dayzero.exchange.recompute import recompute_study
from dayzero.records.layout import Results
from dayzero.records.rounds import RoundRecord

RESULTS = Path(__file__).parents[1] / "fixtures" / "gpu-study" / "results"


def test_every_round_follows_from_its_timings_and_samples():
    found = recompute_study(Results(RESULTS / "gpu"))
    assert (found.problems, found.measured) == ([], 24)


def test_batching_lowers_the_energy_of_a_token():
    one, many = (
        RoundRecord.read(RESULTS / "gpu" / "flash" / case / "round1.json").metrics["joules_per_output_token"]
        for case in ("short-c1", "short-c32")
    )
    assert 0 < many < one / 2


def test_the_probes_let_a_sound_start_go_and_stopped_the_other_before_its_load():
    (sound,) = Results(RESULTS / "gpu").starts("flash")
    assert {"gpus", "ptx", "allreduce"} <= {probe.name for probe in sound.probes if probe.status == "pass"}
    (stopped,) = Results(RESULTS / "ptx").starts("too-new")
    assert stopped.launched_at is None and "CUDA_ERROR_UNSUPPORTED_PTX_VERSION" in stopped.error
