"""Time outside the engine delays a closed loop's next request, and stalls no other stream."""

import pytest

from dayzero.prediction.batch import Costs, Lengths, Load, Scheduler, simulate
from dayzero.prediction.fitting import Measured
from dayzero.prediction.model import StepModel
from dayzero.records.timings import Objective

VLLM = Scheduler(decodes_during_prefill=True)
# vLLM 0.26.0, a 3B model, one H100. The keys are the prompt, the reply, the concurrency and the requests.
NOT_COMPILED = {
    (128, 64, 1, 3): (284.70, 3.12, 29.28, 3.14),
    (1024, 64, 1, 3): (279.38, 3.17, 31.24, 3.17),
    (1024, 64, 8, 24): (1583.75, 3.55, 106.27, 4.28),
    (1024, 64, 32, 64): (3102.90, 4.70, 381.93, 8.25),
    (1024, 64, 64, 128): (3645.96, 6.04, 747.34, 14.72),
}
PACED_BY_THE_CPU = {
    (128, 128, 1, 4): (300.17, 2.99, 38.03, 3.13),
    (128, 128, 16, 64): (4142.38, 3.29, 74.69, 3.44),
    (128, 128, 64, 256): (11564.51, 4.17, 167.18, 4.52),
    (4096, 64, 1, 3): (248.64, 3.23, 55.55, 3.22),
    (4096, 64, 4, 8): (610.57, 3.74, 194.51, 5.66),
    (1024, 128, 1, 4): (302.19, 3.07, 31.61, 3.09),
    (1024, 128, 8, 32): (1883.43, 3.43, 112.93, 3.81),
    (1024, 128, 32, 96): (4329.63, 4.58, 376.45, 6.31),
    (1024, 128, 64, 192): (5459.08, 6.02, 724.30, 10.18),
}
PACED_BY_THE_GPU = {
    (1024, 64, 1, 4): (281.62, 3.06, 32.91, 3.11),
    (1024, 64, 16, 48): (2346.54, 3.86, 201.21, 5.39),
    (4096, 64, 1, 4): (249.79, 3.25, 54.67, 3.22),
    (4096, 64, 8, 24): (811.46, 4.40, 365.77, 8.93),
    (4096, 64, 32, 64): (1041.95, 8.30, 1459.63, 27.60),
    (4096, 64, 64, 128): (1097.49, 13.60, 2878.59, 52.88),
}
METRICS = ("output_throughput", "median_itl_ms", "p95_ttft_ms", "p95_tpot_ms")


def fitted_to(closed_loops):
    cases = [
        Measured("case", Load([Lengths(*lengths)] * count, users), dict(zip(METRICS, values, strict=True)))
        for (*lengths, users, count), values in closed_loops.items()
    ]
    return StepModel.of(cases, VLLM)


def test_lone_requests_take_the_sum_of_their_latencies():
    costs = Costs(3, 0.05, 0.8, 0, 0.01, 0, least_prefill=17, outside_engine=13)
    metrics = simulate(costs, VLLM, Load([Lengths(1024, 64)] * 5, concurrency=1)).metrics
    assert 1000 * metrics["duration"] == pytest.approx(5 * metrics["median_e2el_ms"])


def test_a_slow_first_token_is_not_all_taken_for_a_stall():
    """At 28.7 requests a second, that server had a P95 TPOT of 8.75 ms."""
    run = fitted_to(NOT_COMPILED).run(Load.poisson([Lengths(1024, 64)] * 459, 28.71))
    assert run.metrics["p95_tpot_ms"] == pytest.approx(8.75, rel=0.2)


def test_where_the_cpu_paces_a_prefill_closed_loops_leave_a_capacity_open_by_a_third():
    """About 18 is predicted, and at 20.9 requests a second that server's P95 TPOT was still only 8.03 ms."""
    found = fitted_to(PACED_BY_THE_CPU).predict_capacity([Lengths(1024, 128)] * 3000, Objective(95, 200, 10))
    assert found.errors["slo_max_rate"] > 1 / 3


def test_where_the_gpu_paces_it_the_error_stays_small():
    """That server kept these limits at 11.7 requests a second, and missed them at 14.3."""
    found = fitted_to(PACED_BY_THE_GPU).predict_capacity([Lengths(4096, 64)] * 3000, Objective(95, 500, 30))
    assert 11.7 < found.metrics["slo_max_rate"] < 14.3
    assert found.errors["slo_max_rate"] < 0.15
