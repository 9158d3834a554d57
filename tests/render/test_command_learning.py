import json
import sys
import time

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.perf.command_source import CommandSource, RunFailed, _printed_time
from edgesmith.edge_render.perf.learner import learn
from edgesmith.edge_render.perf.predict import predict_table
from edgesmith.edge_render.perf.sizing import size_workload
from edgesmith.edge_render.perf.space_file import read_space

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the measured commands are sh scripts")


def space_file(folder, **sampling):
    kinds = {name: "enum" if name == "mode" else "int" if name == "size" else "float" for name in sampling}
    (folder / "space.json").write_text(json.dumps({"input": kinds, "sampling": sampling}))
    return folder / "space.json"


def source(folder, script, **options):
    (folder / "run.sh").write_text(script)
    space = space_file(folder, size={"strategy": "log", "range": [1, 500]}, mode={"values": ["a b", "$(c)"]})
    return CommandSource(space, f"sh '{folder}/run.sh' {{size}} {{mode}}", **options)


def test_warm_up_medians_and_resuming(tmp_path):
    script = f"""echo >> '{tmp_path}/runs'
    case $(($(wc -l < '{tmp_path}/runs') % 4)) in 1|3) echo 99999 ms; exit;; esac
    case "$2" in 'a b') echo "took $(($1 * 2)) ms on 4 cores";; '$(c)') echo "$(($1 * 6000)) us";; esac"""
    learn(source(tmp_path, script), tmp_path / "p", budget=10)
    journal = tmp_path / "p.measurements.jsonl"
    journal.write_bytes(journal.read_bytes() + b'{"setting": {"si')
    result = learn(source(tmp_path, script), tmp_path / "p", budget=12)
    assert (result.resumed, result.measurements, result.failed) == (10, 12, 0)
    assert len((tmp_path / "runs").read_text()) == 4 * 12
    (tmp_path / "ask.csv").write_text("size,mode\n50,a b\n50,$(c)\n")
    assert predict_table(tmp_path / "p", tmp_path / "ask.csv").predictions == pytest.approx(
        [100, 300], rel=0.2
    )

    sizing = size_workload(tmp_path / "p", 5, prefer={"size": "high"}, fix={"mode": "a b"})
    assert 60 < sizing.settings["size"] <= 100 and sizing.command.endswith(
        f" {sizing.settings['size']:g} 'a b'"
    )

    other = source(tmp_path, script)
    other.identity["command"] += " --fast"
    with pytest.raises(EdgesmithError, match="different command"):
        learn(other, tmp_path / "p")
    assert len(journal.read_text().splitlines()) == 13


def test_an_interruption_loses_nothing(tmp_path, monkeypatch, capsys):
    timings = source(tmp_path, "echo $1", repeats=1)
    outputs = iter(["5"] * 6)

    def output_of(_):
        for output in outputs:
            return output
        raise KeyboardInterrupt

    monkeypatch.setattr(timings, "_output_of", output_of)
    with pytest.raises(KeyboardInterrupt):
        learn(timings, tmp_path / "p")
    assert "3 measurements are in" in capsys.readouterr().err
    assert learn(source(tmp_path, "echo $1"), tmp_path / "p", budget=6).resumed == 3


def test_a_command_that_hangs_is_stopped_with_its_children(tmp_path, capsys):
    timings = source(tmp_path, f"(sleep 1; touch '{tmp_path}/survived') & sleep 60", timeout=0.1)
    ((_, measured),) = timings.measure([{"size": 1.0, "mode": "a b"}])
    assert np.isnan(measured) and "stopped after 0.1 s" in capsys.readouterr().err
    time.sleep(1.2)
    assert not (tmp_path / "survived").exists()


def test_a_command_that_always_fails_can_be_mended(tmp_path):
    with pytest.raises(EdgesmithError, match=r"0 of 8 .* status 3: no licence"):
        learn(source(tmp_path, "echo no licence >&2; exit 3"), tmp_path / "p")
    assert learn(source(tmp_path, "echo $1"), tmp_path / "p", budget=6).failed == 0


def test_the_time_limit_keeps_a_predictor(tmp_path):
    assert learn(source(tmp_path, "echo $1", repeats=1), tmp_path / "p", minutes=0).measurements == 20


def test_the_time_limit_ends_a_round(tmp_path, monkeypatch):
    timings, minutes = source(tmp_path, "echo $1", repeats=1), iter([0, 0, 0, 0, 0])
    monkeypatch.setattr("edgesmith.edge_render.perf.learner.monotonic", lambda: 60 * next(minutes, 9))
    assert 20 < learn(timings, tmp_path / "p", minutes=1).measurements < 30


def test_a_small_space_is_measured_once(tmp_path, edgesmith):
    space = space_file(tmp_path, size={"values": [1, 2, 3, 4, 5, 6, 7]})
    done = edgesmith("perf", "learn", space, "--command", "echo {size}", "-o", tmp_path / "p", "--json")
    assert json.loads(done.stdout)["measurements"] == 7


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("12.5", 12.5),
        ("run 3\ntime: 1e-3\ndone", 1e-3),
        ("v1.2 took 0,25 s, 60 fps", 250),
        ("7 MS", 7),
        ("900 microseconds", 0.9),
        ("2 secs", 2000),
    ],
)
def test_printed_times(output, expected):
    assert _printed_time(output) == expected


@pytest.mark.parametrize("output", ["", "3 of 4", "-1", "1,250 ms", "1,250.5 ms"])
def test_unclear_output(output):
    with pytest.raises(RunFailed):
        _printed_time(output)


def test_directions_cover_the_sphere_evenly(tmp_path):
    space = read_space(space_file(tmp_path, polar={"strategy": "latitude", "min": 0, "max": np.pi}))
    heights = np.cos(space.draw(np.random.default_rng(0), 20_000)["polar"])
    np.testing.assert_allclose(np.histogram(heights, 4, (-1, 1))[0], 5000, rtol=0.06)


@pytest.mark.parametrize("rule", [{"range": [5, 1]}, {"strategy": "magic"}, {"values": []}, {"min": 1}, 7])
def test_bad_descriptions(tmp_path, rule):
    with pytest.raises(EdgesmithError, match="does not describe a parameter space"):
        read_space(space_file(tmp_path, size=rule))
