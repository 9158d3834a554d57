"""Flashing by probe, with pyOCD's own memory map, loader and block handling. Only the chip is a stand-in."""

from types import SimpleNamespace
from unittest import mock

import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.firmware_gen.targets.board import load_board
from edgesmith.firmware_gen.targets.board_file import BOARDS
from edgesmith.host_tools.flash.flash import flash_probe
from support.firmware import EVK, used_flash

pytest.importorskip("pyocd")
from pyocd.core import exceptions, helpers, session
from pyocd.flash.flash import Flash
from pyocd.target import TARGET

BASE = 0x60000000


class Driver(Flash):
    """Does what the flash algorithm would do on the chip."""

    def __init__(self, target, region, cells):
        super().__init__(target, region.algo)
        self.region, self.cells, self.double_buffer_supported = region, cells, False
        self.operation, self.pages = None, []

    def init(self, operation, *_, **__):
        self.operation = operation

    def uninit(self):
        self.operation = None

    cleanup = uninit

    def erase_sector(self, address):
        assert self.operation == self.Operation.ERASE
        self.cells.erase(address - BASE, self.region.blocksize)

    def program_page(self, address, data):
        assert self.operation == self.Operation.PROGRAM
        self.pages.append(address - BASE)
        self.cells.program(address - BASE, bytes(data))


@pytest.fixture
def plugged_in(monkeypatch, two_images):
    cells, real = used_flash(two_images[0]), session.Session(None)
    target = mock.Mock(memory_map=TARGET["mimxrt1060"].memoryMap.clone())
    target.read_memory_block8 = lambda address, count: list(cells.read(address - BASE, count))
    target.read32 = lambda address: 0x1234
    opened = mock.MagicMock(target=target, board=SimpleNamespace(target=target), options=real.options)
    opened.__enter__.return_value = target.session = opened
    region = target.memory_map.get_boot_memory()
    region.flash = Driver(target, region, cells)
    monkeypatch.setattr(session, "Session", lambda *_, **__: opened)
    monkeypatch.setattr(helpers.ConnectHelper, "get_all_connected_probes", lambda **_: [mock.Mock()])
    return region.flash


def test_pyocd_knows_each_board():
    for board in map(load_board, BOARDS.names()):
        if "probe" in board.flash_methods:
            target = TARGET[board.probe_target]
            flash = (getattr(target, "memoryMap", None) or target.MEMORY_MAP).get_boot_memory()
            assert (flash.start, flash.blocksize) == (board.chip.flash_base, board.flash.block)


def test_a_block_keeps_what_lies_beyond_the_image(plugged_in, two_images, tmp_path):
    new, cells = two_images[1], plugged_in.cells
    before = cells.read(0, 1 << 18)
    assert flash_probe(new, EVK, backup=tmp_path / "old.bin").verified
    assert cells.read(0, 1 << 18) == new + before[len(new) :]
    assert plugged_in.pages[-1] == 0
    assert (tmp_path / "old.bin").read_bytes() == before[: len(new)]
    plugged_in.target.reset.assert_called()
    assert flash_probe(new, EVK).sectors_written == 0


def test_a_probe_lost_after_an_erase_loses_no_neighbour(plugged_in, two_images):
    new, cells = two_images[1], plugged_in.cells
    before = cells.read(0, 1 << 18)
    with (
        mock.patch.object(plugged_in, "program_page", side_effect=exceptions.TransferError("no ACK")),
        pytest.raises(EdgesmithError, match="probe failed"),
    ):
        flash_probe(new, EVK)
    assert cells.read(0, 1 << 16) == b"\xff" * (1 << 16)
    flash_probe(new, EVK)
    assert cells.read(0, 1 << 18) == new + before[len(new) :]


def test_a_write_that_did_not_take_fails_verification(plugged_in, two_images, monkeypatch):
    program = plugged_in.program_page
    monkeypatch.setattr(plugged_in, "program_page", lambda at, data: at == BASE + 0x3000 or program(at, data))
    with pytest.raises(EdgesmithError, match=r"Verification failed.*0x3000"):
        flash_probe(two_images[1], EVK)
    assert plugged_in.cells.read(0, 4) != b"FCFB"


def test_trouble_with_the_probe(plugged_in, two_images, monkeypatch):
    plugged_in.target.reset_and_halt.side_effect = exceptions.TransferError("no ACK")
    with pytest.raises(EdgesmithError, match="probe failed: no ACK"):
        flash_probe(two_images[1], EVK)
    monkeypatch.setattr(helpers.ConnectHelper, "get_all_connected_probes", lambda **_: [])
    with pytest.raises(EdgesmithError, match="No debug probe"):
        flash_probe(two_images[1], EVK)
