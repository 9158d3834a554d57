"""Constant folding at every opset, and models with settings, branches and caches."""

import json

import numpy as np
import onnx
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.accuracy import RealValued
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.importers.onnx_file import OPSETS, start_session
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_graph
from onnx import parser
from support.conversions import converted, kinds
from support.graphs import assert_same, random_runs, run_tflm
from support.machine import Host
from support.onnx_models import assert_matches_onnx_runtime, noise, saved


def written(folder, text, opset=16):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "ai.onnx.ml": 1]>'
    onnx.save(parser.parse_model(f"{header} model {text}"), folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.parametrize("opset", OPSETS)
def test_constants_are_folded_with_the_meaning_of_their_opset(tmp_path, opset):
    def call(kind, since, operand, **settings):
        """Settings were attributes, and became inputs."""
        if opset >= since:
            return f"{kind}({operand}, {', '.join(value for value, _ in settings.values())})"
        return f"{kind}<{', '.join(f'{name}={text}' for name, (_, text) in settings.items())}>({operand})"

    first = {"axes": ("first", "[0]")}
    path = written(
        tmp_path,
        f"""(float[1,2,2,2] x) => (float[1,8] y)
        <int64 zero={{0}}, int64[1] first={{0}}, int64[1] one={{1}}, int64[1] rest={{-1}}, float low={{0.1}},
         float high={{0.3}}, int64[2] halves={{1,1}}, int64[2] ends={{1,0}},
         float[2,2,4] table={{1,2,3,4,5,6,7,9,1,2,1,2,3,1,2,2}}, int64[1] eight={{8}}> {{
            shape = Shape(x)
            batch = Gather(shape, zero)
            listed = {call("Unsqueeze", 13, "batch", **first)}
            sizes = Concat<axis=0>(listed, rest)
            flat = Reshape(x, sizes)
            shares = Softmax<axis=1>(table)
            upper, lower = {call("Split", 13, "shares", split=("halves", "[1,1]"))}
            squeezed = {call("Squeeze", 13, "upper", **first)}
            total = {call("ReduceSum", 13, "squeezed", **first)}
            clipped = {call("Clip", 11, "lower", min=("low", "0.1"), max=("high", "0.3"))}
            most = {call("ReduceMax", 18, "clipped", **first)}
            both = Add(most, total)
            row = Reshape(both, eight)
            padded = {call("Pad", 11, "row", pads=("ends", "[1,0]"))}
            cut = {call("Slice", 10, "padded", starts=("first", "[0]"), ends=("eight", "[8]"))}
            y = Mul(flat, cut)
        }}""",
        opset,
    )
    assert kinds(assert_matches_onnx_runtime(path)) == ["MUL"]


STREAM = """(float[N,L] x, float[2,N,4] cache, int64 rate) => (float[N,4] y, float[2,N,4] later)
    <int64 usual={16000}, int64 last={1}, float half={0.5}, int64[2,1] rows={1,0}> {
    is_usual = Equal(rate, usual)
    fresh = If(is_usual) <then_branch = a () => (float[N,4] t) { t = Tanh(x) },
                          else_branch = b () => (float[N,4] h) { h = Hardmax(x) }>
    before = Gather(cache, last)
    faded = Mul(before, half)
    y = Add(fresh, faded)
    front = Constant<value_ints=[0]>()
    a = Unsqueeze(y, front)
    b = Unsqueeze(before, front)
    both = Concat<axis=0>(a, b)
    later = ScatterND(cache, rows, both)
}"""
SETTINGS = {"input_shape": {"x": (1, 4)}, "input_value": {"rate": 16000}, "state": {"cache": "later"}}


def test_a_stream_keeps_its_state_as_onnx_runtime_would_be_fed(edgesmith, tmp_path):
    path, output = written(tmp_path, STREAM), tmp_path / "m.tflite"
    options = ["--input-shape", "x=1x4", "--input-value", "rate=16000", "--state", "cache=later"]
    result = json.loads(edgesmith("convert", path, "-o", output, "--float", "--json", *options).stdout)
    assert [edge["name"] for edge in (*result["inputs"], *result["outputs"])] == ["x", "y"]
    session, cache, runs, expected = start_session(path.read_bytes()), np.zeros((2, 1, 4), "f"), [], []
    for x in noise(5, 1, 4):
        y, cache = session.run(None, {"x": x, "cache": cache, "rate": np.array(16000)})
        runs.append([x])
        expected.append([y])
    assert_same(run_tflm(output.read_bytes(), runs), expected)
    converted(path, tmp_path, noise(64, 4), **SETTINGS)


def test_state_may_be_an_input_or_a_result_passed_on_as_it_is(tmp_path):
    text = """(float[1,4] x, float[1,4] last, float[1,4] total)
        => (float[1,4] y, float[1,4] a, float[1,4] b) {
        step = Sub(x, last)
        y = Add(step, total)
        a = Identity(x)
        b = Identity(y)
    }"""
    state = {"last": "a", "total": "b"}
    report = convert_model(written(tmp_path, text), tmp_path / "m.tflite", keep_float=True, state=state)
    runs = [[x] for x in noise(4, 1, 4)]
    assert_same(run_tflm(report.output.read_bytes(), runs), runs)
    assert [edge.name for edge in (*report.inputs, *report.outputs)] == ["x", "y"]


def test_state_may_be_a_counter(tmp_path):
    text = """(float[1,4] x, int64[1] seen) => (float[1,4] y, int64[1] count) <int64[1] one={1}> {
        count = Add(seen, one)
        real = Cast<to=1>(count)
        y = Mul(x, real)
    }"""
    converted(written(tmp_path, text), tmp_path, noise(30, 4), state={"seen": "count"})


def test_a_slow_average_does_not_stall_in_a_long_stream(tmp_path):
    """In int8 it stops rising once a run adds under half a step, long after the first runs."""
    text = """(float[1,4] x, float[1,4] mean) => (float[1,4] y, float[1,4] later)
        <float kept={0.998}, float added={0.002}> {
        old = Mul(mean, kept)
        new = Mul(x, added)
        later = Add(old, new)
        y = Add(later, later)
    }"""
    stream = 1 + 0.3 * np.random.default_rng(0).normal(size=(1000, 1, 4)).astype(np.float32)
    _, graph = converted(written(tmp_path, text), tmp_path, stream[:, 0], 20, state={"mean": "later"})
    (means,) = RealValued(graph)([stream])
    assert means[-1].mean() == pytest.approx(2 * (1 - 0.998**1000), rel=0.1)


def test_a_cell_whose_state_is_its_only_result_keeps_that_output(tmp_path):
    text = """(float[1,4] x, float[1,4] h) => (float[1,4] later) {
        total = Add(x, h)
        later = Tanh(total)
    }"""
    report, graph = converted(written(tmp_path, text), tmp_path, noise(64, 4), state={"h": "later"})
    assert [edge.name for edge in (*report.inputs, *report.outputs)] == ["x", "later"]
    runs, compiled = random_runs(graph, 4), compile_graph(graph)
    assert_same(Host([compiled], tmp_path).run(compiled, runs), run_tflm(report.output.read_bytes(), runs))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_shape": None}, "--input-shape x=1xN$"),
        ({"input_shape": {"X": (4,)}}, "Choose from: x, cache"),
        ({"input_shape": {"x": (5,)}}, r"not valid for the input x \[1, 5\]"),
        ({"input_value": None}, "--input-value rate=N"),
        ({"input_value": {"rate": 0.5}}, "int64"),
        ({"input_value": {"rate": 8000}}, "Hardmax"),
        ({"state": {"cache": "y"}}, "cannot feed 'y'"),
        ({"state": {"cache": "next"}}, "Choose from: y, later"),
    ],
)
def test_a_stream_is_refused_with_the_option_that_it_needs(tmp_path, change, message):
    with pytest.raises(EdgesmithError, match=message):
        convert_model(written(tmp_path, STREAM), tmp_path / "m.tflite", keep_float=True, **SETTINGS | change)


@pytest.mark.parametrize(
    ("indices", "updates", "gathers"),
    [
        ([[0, 1], [0, 2]], (2, 5, 4), False),
        ([[[0, 1, 2], [0, 1, 3]], [[0, 2, 2], [0, 2, 3]]], (2, 2, 4), False),
        ([[0, 2, -1, 0], [0, 0, 1, 3]], (2,), True),
    ],
)
def test_scatter(tmp_path, indices, updates, gathers):
    steps = ("Conv", [noise(3, 2, 1, 1)], {}), ("ScatterND", [indices, noise(*updates)], {})
    assert ("GATHER" in kinds(assert_matches_onnx_runtime(saved(tmp_path, [1, 2, 5, 4], *steps)))) == gathers


@pytest.mark.parametrize(
    "attributes",
    [
        {"group": 2, "strides": [1, 2], "pads": [0, 2, 0, 2]},
        {"group": 4, "dilations": [2, 1], "pads": [4, 1, 4, 1]},
        {"dilations": [1, 3], "strides": [3, 2], "output_padding": [2, 1], "pads": [5, 0, 0, 1]},
        {"pads": [1, 0, 3, 0]},
    ],
)
def test_transposed_convolutions_with_groups_and_dilation(tmp_path, attributes):
    operands = [noise(4, 2, 3, 3), noise(2 * attributes.get("group", 1))]
    assert_matches_onnx_runtime(saved(tmp_path, [1, 4, 7, 5], ("ConvTranspose", operands, attributes)))


def test_weights_in_a_branch_are_not_read_from_outside_the_folder(tmp_path):
    model = onnx.load(path := written(tmp_path, STREAM))
    weights = model.graph.node[1].attribute[0].g.initializer.add(name="w", data_type=1, data_location=1)
    weights.external_data.add(key="location", value="../other.bin")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(EdgesmithError, match="not beside it"):
        load_graph(path)


def test_a_scikit_learn_classifier_gives_its_scores_and_classes(tmp_path):
    text = """(float[N,2] x) => (string[N] label, seq(map(string, float)) shares) {
        scaled = ai.onnx.ml.Scaler<offset=[1.0, 2.0], scale=[0.5, 2.0]>(x)
        label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings=["low", "high"],
            coefficients=[1.0, -1.0, -1.0, 1.0], intercepts=[0.5, -0.5], post_transform="LOGISTIC">(scaled)
        normal = ai.onnx.ml.Normalizer<norm="L1">(scores)
        shares = ai.onnx.ml.ZipMap<classlabels_strings=["low", "high"]>(normal)
    }"""
    graph = load_graph(written(tmp_path, text))
    assert Interpreter(graph).run([np.float32([[2, 2.5]])])[0].tolist() == [[0.5, 0.5]]
    assert b"high" in b"".join(graph.metadata.values())


@pytest.mark.parametrize(
    ("suffix", "line"),
    [
        (".pt", "torch.onnx.export"),
        (".PTH", "torch.onnx"),
        (".pt2", "torch.export.load"),
        (".pkl", "skl2onnx"),
    ],
)
def test_a_pickle_gets_the_line_that_exports_it(tmp_path, suffix, line):
    (path := tmp_path / f"m{suffix}").write_bytes(b"PK")
    with pytest.raises(EdgesmithError, match=line):
        load_graph(path)


def test_trees_are_sent_to_a_tool_for_trees(tmp_path):
    path = written(tmp_path, "(float[1,2] x) => (float[1,1] y) { y = ai.onnx.ml.TreeEnsembleRegressor(x) }")
    with pytest.raises(EdgesmithError, match=r"emlearn\.convert"):
        load_graph(path)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "silero_vad",
            {"input_shape": {"input": (576,)}, "input_value": {"sr": 16000}, "state": {"state": "stateN"}},
        ),
        ("gtcrn_simple", {"state": {f"{x}_cache": f"{x}_cache_out" for x in ("conv", "tra", "inter")}}),
    ],
)
def test_real_streams(real_data, tmp_path, name, options):
    report = convert_model(
        real_data / "wild" / f"{name}.onnx", tmp_path / "m.tflite", keep_float=True, **options
    )
    graph = load_graph(report.output)
    runs, interpreter = [[noise(*graph.inputs[0].shape) / 8] for _ in range(3)], Interpreter(graph)
    assert_same([interpreter.run(inputs) for inputs in runs], run_tflm(report.output.read_bytes(), runs))
