"""The order of steps that silicon needs and the virtual board does not enforce, as NXP's SDK has them."""

import pytest
from edgesmith.firmware_gen.targets import system_registers as arm
from edgesmith.firmware_gen.targets.imxrt import registers as reg
from edgesmith.firmware_gen.targets.imxrt.pins import UART_PINS
from edgesmith.host_tools.flash.flash import flash_serial
from edgesmith.host_tools.ports import open_port
from edgesmith.host_tools.virtual.core.system import System
from edgesmith.host_tools.virtual.imxrt.machine import ImxRt
from edgesmith.host_tools.virtual.imxrt.peripherals import Peripherals
from edgesmith.host_tools.virtual.imxrt.rom_api import RomApi
from edgesmith.host_tools.virtual.server import serve_board

ROM_UART_CLOCK = reg.CSCDR1.reset | 3  # 20 MHz
EVERY_LINE = {way << 30 | line << 5 for way in range(4) for line in range(256)}


@pytest.fixture(scope="module")
def steps(firmware, two_images):
    """(register's address or ROM's entry, value, registers before), as one image is flashed over another."""
    steps, chips = [], []
    start = ImxRt.__init__

    def start_with_the_data_cache_on(self, *given):
        start(self, *given)
        self.peripherals.words[reg.CSCDR1.address] = ROM_UART_CLOCK
        self.core.system.set_field(arm.CCR, "DC", 1)
        chips.append(self)

    def noted(function):
        def note(self, what, *given, **named):
            value = given[0] if function.__name__ == "write" else None
            steps.append((what, value, chips[-1].peripherals.words | chips[-1].core.system.words))
            return function(self, what, *given, **named)

        return note

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ImxRt, "__init__", start_with_the_data_cache_on)
        for owner, name in (
            (Peripherals, "read"),
            (Peripherals, "write"),
            (System, "write"),
            (RomApi, "call"),
        ):
            patch.setattr(owner, name, noted(getattr(owner, name)))
        with serve_board(firmware.binary, timed=False) as (name, _), open_port(name) as port:
            done = flash_serial(two_images[1], port)
            assert done.heard == "new"
            return steps.copy()


def states_at(steps, what):
    states = [words for name, _, words in steps if name == what]
    assert states
    return states


def caches(words):
    return [name for name in ("IC", "DC") if arm.CCR[name].read(words[arm.CCR.address])]


@pytest.mark.parametrize(
    ("name", "address"),
    [
        ("DCDC", reg.DCDC_REG3.address),
        ("OCOTP", reg.OCOTP_CFG0.address),
        ("IOMUXC", UART_PINS[0].mux_address),
    ],
)
def test_a_clock_gate_is_opened_before_its_registers_are_used(steps, name, address):
    register, gate = reg.GATES[name]
    assert {words[reg.CCGR[register].address] >> 2 * gate & 3 for words in states_at(steps, address)} == {3}


def test_the_rom_gets_the_chip_back_as_it_left_it(steps):
    (words,) = states_at(steps, "run_bootloader")
    assert (caches(words), words[arm.MPU_CTRL.address]) == ([], 0)
    assert words[reg.CSCDR1.address] == ROM_UART_CLOCK
    # So does an image that the flasher starts, which will hand it on in its turn.
    assert states_at(steps, reg.GPR17.address)[-1][reg.CSCDR1.address] == ROM_UART_CLOCK


def test_no_cache_is_on_while_the_mpu_or_flash_changes(steps):
    for what in (arm.MPU_CTRL.address, arm.MPU_RASR.address, "get_config", "init"):
        assert not any(map(caches, states_at(steps, what)))
    assert all(caches(words) == ["IC"] for words in states_at(steps, "program"))
    assert [what for what, _, _ in steps if isinstance(what, str)][1:4] == [
        "get_config",
        "init",
        "clear_cache",
    ]


def test_a_data_cache_is_written_back_just_when_it_was_on(steps):
    lines = [value for what, value, _ in steps if what == arm.DCCISW.address]
    assert set(lines) == EVERY_LINE
    # By the first image at its start and its end, and by the flasher; not by the second image.
    assert len(lines) == 3 * len(EVERY_LINE)
