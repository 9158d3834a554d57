import json

from edgesmith.convert.graph.writer import write_tflite
from support.graphs import GraphBuilder


def test_counts(edgesmith, tmp_path):
    b = GraphBuilder(0)
    b.dense(b.reshape(b.conv(b.input((1, 6, 6, 2)), 4), [1, -1]), 5)
    (tmp_path / "a.tflite").write_bytes(write_tflite(b.graph()))
    result = json.loads(edgesmith("inspect", tmp_path / "a.tflite", "--json").stdout)
    assert result["macs"] == 6 * 6 * 4 * 18 + 144 * 5
    assert result["parameters"] == (18 + 1) * 4 + (144 + 1) * 5
    assert [layer["live_bytes"] for layer in result["layers"]] == [72 + 144, 2 * 144, 144 + 5]
    assert result["compiles"]
    assert result["ram_bytes"] > 72


def test_each_layer_that_does_not_compile_says_why(edgesmith, tmp_path):
    b = GraphBuilder(0, "float32")
    x = b.op("LOCAL_RESPONSE_NORMALIZATION", [b.input((1, 2, 2, 3))], b.tensor((1, 2, 2, 3)))
    b.op("GELU", [x], b.like(x))
    b.ops[0].name = "[red]norm"
    (tmp_path / "a.tflite").write_bytes(write_tflite(b.graph()))
    shown = edgesmith("inspect", tmp_path / "a.tflite").stdout
    assert (
        "'[red]norm' (LOCAL_RESPONSE_NORMALIZATION): LOCAL_RESPONSE_NORMALIZATION is not supported." in shown
    )
    assert "Stock tflite-micro lacks, or gets wrong, its GELU." in shown
