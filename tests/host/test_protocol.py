import sys

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.firmware_gen.targets.frames import Frame, FrameDecoder
from edgesmith.host_tools.board import FAST_BAUD, Board
from support.graphs import GraphBuilder, random_runs
from support.native_board import FaultyPort, build_native_board
from support.small_models import accumulator, classifier

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the native board needs ucontext")


def two_by_two():
    build = GraphBuilder(0)
    wide, narrow = build.input((1, 1300)), build.input((1, 7))
    return build.graph(build.add(wide, build.constant((1, 1300))), build.dense(narrow, 3))


@pytest.fixture(scope="module")
def plain(tmp_path_factory, tool):
    graph = two_by_two()
    return graph, build_native_board(graph, tmp_path_factory.mktemp("plain"), tool)


@pytest.fixture(scope="module")
def stateful(tmp_path_factory, tool):
    graph = accumulator()
    return graph, build_native_board(graph, tmp_path_factory.mktemp("stateful"), tool)


@pytest.mark.parametrize(("model", "least_finished"), [("plain", 950), ("stateful", 600)])
def test_a_faulty_link_never_gives_a_wrong_output(request, monkeypatch, model, least_finished):
    graph, firmware = request.getfixturevalue(model)
    runs, reference = random_runs(graph, 3), Interpreter(graph)
    expected = [[output.tolist() for output in reference.run(inputs)] for inputs in runs]
    finished = 0
    for seed in range(1000):
        port = FaultyPort(firmware, monkeypatch, seed, fault_rate=(0.02, 0.05, 0.15)[seed % 3])
        try:
            with Board(port, graph) as board:
                for inputs, outputs in zip(runs, expected, strict=True):
                    assert [output.tolist() for output in board.run(inputs).outputs] == outputs
            finished += 1
        except EdgesmithError:
            port.fault_rate, port.stalled_until = 0, 0
            with Board(port, graph) as board:  # a second try, even without a reset
                assert [output.tolist() for output in board.run(runs[0]).outputs] == expected[0]
    assert finished >= least_finished


def test_state_outlasts_a_long_pause_and_clears_on_request(stateful, monkeypatch):
    graph, firmware = stateful
    (x,), reference = random_runs(graph, 1)[0], Interpreter(graph)
    first, second = reference.run([x])[0], reference.run([x])[0]
    port = FaultyPort(firmware, monkeypatch)
    with Board(port) as board:
        assert (board.infer(x) == first).all()
        port.wait(60)
        assert (board.infer(x) == second).all() and (first != second).any()
        board.reset()
        assert (board.infer(x) == first).all()


@pytest.mark.parametrize(("fastest", "used"), [(1_000_000, FAST_BAUD), (115200, 115200)])
def test_the_fast_rate_is_used_if_the_adapter_carries_it(plain, monkeypatch, fastest, used):
    graph, firmware = plain
    port = FaultyPort(firmware, monkeypatch, fastest_baud=fastest)
    with Board(port) as board:
        run = board.run(random_runs(graph, 1)[0], by_layer=True)
        assert (port.baudrate, run.estimated, len(run.layer_cycles)) == (used, False, 2)
    port.wait(1)
    assert b"Outputs: " in port.read(1000)


def test_a_board_whose_host_vanishes_goes_back_to_its_sample(plain, monkeypatch):
    port = FaultyPort(plain[1], monkeypatch)
    Board(port)
    port.baudrate = 115200
    port.wait(2)
    port.wait(9)
    assert b"Outputs: " in port.read(1000)


def test_another_model_is_refused(plain, monkeypatch):
    graph = two_by_two()
    graph.ops[-1].input(1).data[0, 0] ^= 1
    with pytest.raises(EdgesmithError, match=r"holds model .* not model"):
        Board(FaultyPort(plain[1], monkeypatch), graph)


def test_inputs_are_checked_and_real_values_quantized(tmp_path, tool, monkeypatch):
    graph = classifier((1, 4, 5, 3))
    x = np.random.default_rng(0).integers(-128, 128, (4, 5, 3), np.int8)
    with Board(FaultyPort(build_native_board(graph, tmp_path, tool), monkeypatch)) as board:
        assert (board.infer(x / 128) == Interpreter(graph).run([x])[0]).all()
        for wrong, message in ((x.T, "shape"), (x.view(np.uint8), "uint8"), (x * np.nan, "NaN")):
            with pytest.raises(EdgesmithError, match=message):
                board.infer(wrong)


def test_the_firmware_refuses_whatever_is_out_of_range(plain, monkeypatch):
    port, random = FaultyPort(plain[1], monkeypatch), np.random.default_rng(0)
    edges = [0, 1, 2, 1024, 1025, 1299, 1300, 2**31, 2**32 - 1]
    for sequence in range(2000):
        words = random.choice(edges, random.integers(6)).astype("<u4")
        port.write(Frame(int(random.choice([0, 2, 2, 3, 5, 99])), sequence, words.tobytes()).encode())
        (reply,) = FrameDecoder().feed(port.read(1 << 16))
        assert reply.sequence == sequence and len(reply.payload) <= 4 + 1024


def test_a_silent_board_is_named(plain, monkeypatch):
    port = FaultyPort(plain[1], monkeypatch)
    port.is_cut = True
    with pytest.raises(EdgesmithError, match=r"silent.*boot switch"):
        Board(port)


def test_a_wrong_baud_rate_is_named(plain, monkeypatch):
    port = FaultyPort(plain[1], monkeypatch)
    port.baudrate = 9600
    with pytest.raises(EdgesmithError, match="--baud"):
        Board(port)
