"""`selftest`, against virtual boards that are not as their file says."""

import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.firmware_gen.compiler import compile_graph
from edgesmith.firmware_gen.targets.board import load_board
from edgesmith.host_tools.estimate import estimate_latency
from edgesmith.host_tools.ports import open_port
from edgesmith.host_tools.selftest.kernels import kernel_graph
from edgesmith.host_tools.selftest.selftest import selftest
from edgesmith.host_tools.virtual.imxrt.boot_rom import BootRom
from edgesmith.host_tools.virtual.server import serve_board
from support.firmware import board_file, dense_graph, read_line

COSTS = """[costs]
flash = { transfer = 410, opening = 60 }
ocram = { transfer = 17, opening = 9 }
sdram = { transfer = 95.5, opening = 120 }
"""


def test_measured_costs_correct_later_estimates(firmware, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    real = load_board(board_file(tmp_path, COSTS))
    with serve_board(firmware.binary, real) as (name, board), open_port(name) as port:
        result = selftest(port)
        assert (
            read_line(port, "Inference time:")
            and board.flash.read(0, len(firmware.binary)) == firmware.binary
        )
    assert result.estimated and not result.failures and len(result.kernels) == 6
    flash = result.memories[2]
    assert (flash.cycles, flash.estimated_cycles) == pytest.approx((410, 320), abs=1)
    for (region, found), (same, wanted) in zip(load_board(result.file).costs, real.costs, strict=True):
        assert region is same and vars(found) == pytest.approx(vars(wanted), abs=1)
    corrected, true = (
        estimate_latency(dense_graph(256, 64), b, weights_in_flash=True) for b in (result.file, real)
    )
    assert corrected.cycles == pytest.approx(true.cycles, rel=0.005)


def test_wrong_bits_are_named_and_nothing_is_saved(tmp_path, monkeypatch):
    constants = compile_graph(kernel_graph()).program.constants.values()
    weights = max((constant.data.tobytes() for constant in constants), key=len)[:4096]
    serve = BootRom.serve_downloads

    def with_bad_cells(self, line):
        start, cells = serve(self, line), self.memory.ocram.cells
        if board.machine and self.memory is board.machine.memory:
            cells[cells.tobytes().index(weights) :][: len(weights)] = 0
        return start

    monkeypatch.setattr(BootRom, "serve_downloads", with_bad_cells)
    with serve_board() as (name, board):
        result = selftest(name, output=tmp_path / "measured.toml")
    assert result.failures == ["fully connected"] and not (tmp_path / "measured.toml").exists()


def test_a_users_file_and_a_board_with_no_ram_image_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "measured-board.toml").write_text("mine", encoding="utf-8")
    with pytest.raises(EdgesmithError, match="--force"):
        selftest("no port")
    with pytest.raises(EdgesmithError, match="runs from RAM"):
        selftest(board="teensy41")
