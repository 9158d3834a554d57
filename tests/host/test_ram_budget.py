"""A time and a RAM figure that stand together come from one build."""

import json
import os
from functools import partial
from unittest import mock

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.firmware_gen.image.build_model import build_model
from edgesmith.host_tools.profile import measure
from edgesmith.host_tools.profile.aside import started_aside
from edgesmith.host_tools.profile.measure import profile_model
from edgesmith.host_tools.profile.record import read_profile
from edgesmith.host_tools.virtual.server import virtual_port
from support.graphs import GraphBuilder
from support.small_models import saved

WEIGHT_BYTES = 6 * 128 * 128


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    build = GraphBuilder(0)
    x = build.input((1, 128))
    for _ in range(6):
        x = build.dense(x, 128)
    return saved(build.graph(x), tmp_path_factory.mktemp("budget") / "dense.tflite")


@pytest.fixture(scope="module")
def fastest(model):
    return profile_model(model)


def test_the_ram_beside_the_fastest_time_counts_the_copied_weights(fastest):
    assert fastest.working_ram_bytes < 2000 and fastest.ram_bytes > WEIGHT_BYTES
    assert fastest.exceeded(None, 4096)
    assert fastest.least_ram.ram_bytes <= fastest.working_ram_bytes
    assert fastest.least_ram.ms > 5 * fastest.ms


def test_a_budget_is_spent_on_speed(model, fastest):
    half = profile_model(model, max_ram=60_000, least_ram=False)
    assert 45_000 < half.ram_bytes <= 60_000
    assert fastest.ms < half.ms < fastest.least_ram.ms


def test_the_gate_fails_where_the_time_needs_more_ram(edgesmith, model, fastest):
    done = edgesmith("profile", model, "--max-ms", 2 * fastest.ms, "--max-ram", "4K", "--json", status=1)
    assert json.loads(done.stdout)["ram_bytes"] <= 4096
    assert "over --max-ms" in done.stderr and "over --max-ram" not in done.stderr


def test_a_board_is_not_timed_beside_the_ram_of_another_placement(model, fastest, tmp_path):
    firmware = build_model(model, tmp_path / "fw.bin")
    with virtual_port(firmware.binary) as port:
        assert profile_model(model, port, max_ram=4096).ram_bytes == fastest.ram_bytes
        with pytest.raises(EdgesmithError, match="other options"):
            profile_model(model, port, weights_in_flash=True)
    with pytest.raises(EdgesmithError, match="over --max-ram 100"):
        build_model(model, tmp_path / "small.bin", max_ram=100)


def test_a_profile_without_the_working_ram_gains_its_copies(fastest, tmp_path):
    stored = fastest.as_dict()
    stored["ram_bytes"] = stored.pop("working_ram_bytes")
    del stored["least_ram"]
    (tmp_path / "p.json").write_text(json.dumps(stored), encoding="utf-8")
    opened = read_profile(tmp_path / "p.json")
    assert opened.working_ram_bytes == fastest.working_ram_bytes
    assert np.isclose(opened.ram_bytes, fastest.ram_bytes, rtol=0.01)


def test_the_build_with_the_least_ram_runs_in_a_process_of_its_own(monkeypatch):
    here = profile_model("zoo:demo").least_ram
    monkeypatch.setattr(measure, "WORTH_A_PROCESS_MACS", 0)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(measure, "start_virtual", mock.Mock(wraps=measure.start_virtual))
    aside = profile_model("zoo:demo").least_ram
    assert measure.start_virtual.call_count == 1
    assert (aside.ram_bytes, aside.cycles) == pytest.approx((here.ram_bytes, here.cycles), rel=0.02)


def test_a_large_model_runs_only_once_and_its_figures_are_those_of_the_same_firmware(monkeypatch):
    warm = profile_model("zoo:demo", least_ram=False)
    monkeypatch.setattr(measure, "COLD_START_MACS", 0)
    cold = profile_model("zoo:demo", least_ram=False)
    assert cold.memory == warm.memory
    assert warm.cycles < cold.cycles < warm.cycles + 500_000  # 2% of the shortest such run


def test_a_call_that_fails_aside_gives_its_error_here():
    with started_aside(partial(int, "x")) as result, pytest.raises(ValueError, match="invalid literal"):
        result()
