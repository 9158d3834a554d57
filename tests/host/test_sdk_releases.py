"""`header`'s files give the right answer on the SDKs that they are for, or stop the build."""

import re

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.reader import read_tflite
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.firmware_gen.eiq.arena import arena_need
from edgesmith.firmware_gen.eiq.header import write_headers
from edgesmith.firmware_gen.eiq.releases import Release
from support.graphs import GraphBuilder, assert_same, random_runs, run_tflm
from support.small_models import saved


def embedded(folder):
    array = (folder / "model_data.h").read_text(encoding="utf-8").split("model_data[]")[1]
    return bytes.fromhex("".join(re.findall(r"0x(\w\w)", array)))


def troublesome(seed):
    build = GraphBuilder(seed)
    x = build.conv(build.input((2, 6, 6, 24)), 48, groups=(2, 12)[seed])
    return build.graph(build.dense(build.pool(x), 7, per_channel=True))


@pytest.mark.parametrize("seed", range(2))
def test_layers_that_older_kernels_get_wrong_are_restated_with_the_same_bits(tmp_path, seed):
    graph = troublesome(seed)
    write_headers(saved(graph, tmp_path / "m.tflite"), tmp_path)
    restated = read_tflite(embedded(tmp_path))
    for op in restated.ops:
        assert op.kind != "FULLY_CONNECTED"
        assert op.kind != "CONV_2D" or op.input().shape[3] == op.input(1).shape[3]
        assert op.kind != "MAX_POOL_2D" or op.input().shape[0] == 1
    runs = random_runs(graph)
    assert_same(run_tflm(restated, runs), run_tflm(graph, runs))


def test_a_release_with_groups_gets_the_file_as_it_is(tmp_path):
    build = GraphBuilder(0)
    model = saved(build.graph(build.conv(build.input((1, 6, 6, 8)), 8, groups=2)), tmp_path / "m.tflite")
    write_headers(model, tmp_path, sdk_version="24.12.00")
    assert embedded(tmp_path) == model.read_bytes()


@pytest.mark.parametrize(
    ("version", "generation"), [("2.13.1", 2), ("SDK_2_14_0", 3), ("25.03", 3), ("2.8", 1)]
)
def test_a_release_settles_the_generation(tmp_path, version, generation):
    assert write_headers("zoo:demo", tmp_path, sdk_version=version).generation == generation


@pytest.mark.parametrize(("version", "has_it"), [("2.10", False), ("2.11", False), ("2.12", True)])
def test_the_resolver_calls_only_methods_that_the_release_has(tmp_path, version, has_it):
    build = GraphBuilder(0)
    x = build.input((1, 4, 4, 1))
    graph = build.graph(build.op("SPACE_TO_DEPTH", [x], build.like(x, (1, 2, 2, 4)), block_size=2))
    headers = write_headers(saved(graph, tmp_path / "m.tflite"), tmp_path, sdk_version=version)
    assert ("AddSpaceToDepth" in (tmp_path / "model_ops.cpp").read_text(encoding="utf-8")) == has_it
    assert any("before SDK 2.12" in warning for warning in headers.warnings) != has_it


def test_a_layer_with_no_other_form_stops_the_build_of_an_older_sdk(tmp_path):
    build = GraphBuilder(0)
    x = build.input((1, 4), np.bool_)
    model = saved(build.graph(build.op("CAST", [x], build.tensor(x.shape, "float32"))), tmp_path / "m.tflite")
    write_headers(model, tmp_path)
    assert '#error "SDKs before 24.12' in (tmp_path / "model_ops.cpp").read_text(encoding="utf-8")
    with pytest.raises(EdgesmithError, match=r"before 24\.12"):
        write_headers(model, tmp_path, sdk_version="2.16")


def test_older_kernels_keep_multipliers_for_each_dense_layer_over_a_sequence():
    build = GraphBuilder(0)
    data = write_tflite(build.graph(build.dense(build.dense(build.input((1, 1, 8)), 400), 400)))
    assert arena_need(data, release=Release(24, 12)).used > arena_need(data).used + 8 * 350
