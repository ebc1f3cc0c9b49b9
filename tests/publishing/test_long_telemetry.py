"""Long telemetry is published in parts, and drawn from its extremes."""

from analysis import synthetic_records as made_up

from dayzero.analysis import load, starts
from dayzero.publishing import contents
from dayzero.publishing.publish import scrub_records
from dayzero.records.layout import ResultsDir
from dayzero.records.telemetry import Card, Sample, part_files, read_samples
from dayzero.report.views import traces

SAMPLES = [
    Sample(time=second, cpu_percent=50, cards=[Card(index=card, power_w=300 + card) for card in range(2)])
    for second in range(300)
]
SAMPLES[123] = Sample(time=123, cpu_percent=1, cards=[Card(index=0, power_w=700), Card(index=1, power_w=5)])


def recorded(folder):
    recorder = made_up.Recorder(folder, made_up.deployment("a"))
    recorder.start("a")
    recorder.samples("a", SAMPLES)
    return recorder.results


def test_every_sample_arrives_in_parts_that_can_be_published_again(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "PART_BYTES", 20_000)
    results = recorded(tmp_path)
    for copy in ResultsDir(tmp_path / "first"), ResultsDir(tmp_path / "second"):
        scrub_records(results, copy)
        path = copy.start_dir("a", "s1") / "telemetry.jsonl"
        assert list(read_samples(path)) == SAMPLES
        assert len(part_files(path)) == 3 and path.stat().st_size < 20_500
        assert set(part_files(path)) <= {item.path for item in contents.contents(copy)}
        results = copy


def test_a_long_start_is_drawn_with_its_peaks(tmp_path, monkeypatch):
    monkeypatch.setattr(starts, "_MOST_SAMPLES_DRAWN", 100)
    monkeypatch.setattr(starts, "_SLIVERS", 10)
    monkeypatch.setattr(starts, "_BATCH", 70)
    study = load(recorded(tmp_path))

    def extremes(samples):
        lines = {
            (trace.key, name): line
            for trace, by_name in traces._readings(samples)
            for name, line in by_name.items()
        }
        return {key: (line.min(), line.max(), line.index[0], line.index[-1]) for key, line in lines.items()}

    whole, drawn = study.telemetry("a"), starts.telemetry_to_draw(study, "a", "s1")
    assert (len(whole), len(drawn)) == (300 * 3, 20 * 3)
    assert extremes(drawn) == extremes(whole)
    assert extremes(drawn)["power_w", "card 0"] == (300, 700, 0, 299)
