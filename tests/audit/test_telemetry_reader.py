from dayzero.metrics.usage import REACH_S
from dayzero.publishing.audits.rounds import TelemetryReader
from dayzero.records.telemetry import Sample


def test_each_round_gets_all_the_samples_near_it_and_few_others(tmp_path):
    path = tmp_path / "telemetry.jsonl"
    path.write_text("".join(Sample(time=time).model_dump_json() + "\n" for time in range(0, 5000, 5)))
    reader = TelemetryReader(path)
    for start, end in (100, 110), (112, 115), (3000, 3400), (3401, 3402), (200, 210), (4990, 6000):
        times = [sample.time for sample in reader.around(start, end)]
        near = [time for time in range(0, 5000, 5) if start - REACH_S <= time <= end + REACH_S]
        assert [time for time in times if start - REACH_S <= time <= end + REACH_S] == near
        assert len(reader._kept) < 50
