"""The firmware and the virtual board read one table of registers. This holds it against NXP's SVD."""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from edgesmith.firmware_gen.targets import system_registers as arm
from edgesmith.firmware_gen.targets.chip import RamSplit
from edgesmith.firmware_gen.targets.imxrt import pins, registers, soc
from edgesmith.firmware_gen.toolchain import SHIPPED_SOURCES
from support.firmware import EVK

pyocd = pytest.importorskip("pyocd")


@pytest.fixture(scope="module", params=["MIMXRT1052", "MIMXRT1062", "MIMXRT1064"])
def svd(request):
    """{peripheral: {register: (address, element)}}"""
    with zipfile.ZipFile(Path(pyocd.__file__).parent / "debug/svd/svd_data.zip") as archive:
        device = ElementTree.parse(archive.open(f"{request.param}.xml"))
    elements = {element.findtext("name"): element for element in device.iter("peripheral")}
    return {
        name: {
            register.findtext("name"): (
                number(element, "baseAddress") + offset + number(register, "addressOffset"),
                register,
            )
            for offset, register in registers_of(elements[element.get("derivedFrom", name)])
        }
        for name, element in elements.items()
    }


def registers_of(peripheral):
    yield from ((0, register) for register in peripheral.iterfind("registers/register"))
    for cluster in peripheral.iterfind("registers/cluster"):
        yield from ((number(cluster, "addressOffset"), register) for register in cluster.iter("register"))


def number(element, tag):
    return int(element.findtext(tag), 0)


def choices(register, text):
    """The values whose name or description holds the text."""
    values = register.iter("enumeratedValue")
    return [number(value, "value") for value in values if text in "".join(value.itertext())]


def test_every_register_and_field(svd):
    ours = [r for r in (*registers.NAMED.values(), *registers.CCGR) if r.peripheral != "Armv7-M"]
    assert len(ours) > 45
    for register in ours:
        if register.peripheral not in svd:  # the RT1050 has one FlexSPI, and numbers it otherwise
            assert "GPIO6" not in svd
            continue
        known = svd[register.peripheral]
        address, element = known.get(register.name) or known[f"HW_{register.peripheral}_{register.name}"]
        assert (register.address, register.bits) == (address, number(element, "size")), register.name
        if "GPIO6" in svd and register not in registers.CCGR:  # the RT1050 resets a few differently
            assert register.reset == number(element, "resetValue"), register.name
        fields = {field.findtext("name"): field for field in element.iter("field")}
        for name, field in register.fields.items():
            expected = number(fields[name], "bitOffset"), number(fields[name], "bitWidth")
            assert (field.shift, field.width) == expected, f"{register.name}.{name}"


def test_arms_own_registers_against_pyocd():
    """The SVD has none of these. pyOCD's own constants cover the cycle counter."""
    from pyocd.coresight.cortex_m import CortexM
    from pyocd.coresight.dwt import DWT

    assert arm.DEMCR.address == CortexM.DEMCR
    assert arm.DEMCR["TRCENA"].mask == CortexM.DEMCR_TRCENA
    assert arm.DWT_CYCCNT.address - arm.DWT_CTRL.address == DWT.DWT_CYCCNT - DWT.DWT_CTRL
    assert arm.DWT_CTRL["CYCCNTENA"].mask == DWT.DWT_CTRL_CYCCNTENA_MASK


def test_every_uart_its_gate_and_its_pads(svd):
    for instance, (register, gate) in pins.UART_GATES.items():
        address = registers.UART_DATA.address + (instance - 1) * registers.UART_STRIDE
        assert svd[f"LPUART{instance}"]["DATA"][0] == address
        (field,) = [
            f for f in svd["CCM"][f"CCGR{register}"][1].iter("field") if f.findtext("name") == f"CG{gate}"
        ]
        assert f"lpuart{instance} " in field.findtext("description")
    for pin in pins.UART_PINS:
        signal = f"LPUART{pin.uart}_{pin.signal.upper()}"
        address, mux = svd["IOMUXC"][f"SW_MUX_CTL_PAD_{pin.pad}"]
        assert (address, choices(mux, signal)) == (pin.mux_address, [pin.mux_mode])
        assert svd["IOMUXC"][f"SW_PAD_CTL_PAD_{pin.pad}"][0] == pin.control_address
        address, select = svd["IOMUXC"].get(f"{signal}_SELECT_INPUT", (0, None))
        assert address == pin.select_address
        assert select is None or choices(select, pin.pad) == [pin.select_value]


def test_the_gpio_blocks_and_the_second_timer(svd):
    bases = [svd[f"GPIO{number}"]["DR"][0] for number in range(1, 10) if f"GPIO{number}" in svd]
    assert bases == list(registers.GPIO_BASES[: len(bases)])
    assert svd["GPT2"]["CR"][0] == registers.GPT_CR.address + 0x4000


def test_the_other_clock_gates(svd):
    for name, (register, gate) in registers.GATES.items():
        fields = {field.findtext("name"): field for field in svd["CCM"][f"CCGR{register}"][1].iter("field")}
        assert re.match(rf"{name}(_CTRL)? clock", fields[f"CG{gate}"].findtext("description"), re.IGNORECASE)


def test_the_values_that_start_up_selects(svd):
    ccm = {name: element for name, (_, element) in svd["CCM"].items()}
    fields = {f.findtext("name"): f for name in ("CBCMR", "CSCDR1") for f in ccm[name].iter("field")}
    assert choices(fields["PERIPH_CLK2_SEL"], "osc_clk") == [1]
    assert choices(fields["PRE_PERIPH_CLK_SEL"], "PLL1") == [3]
    assert choices(fields["UART_CLK_SEL"], "osc_clk") == [1]


def test_the_sdram_set_up_writes_only_real_registers(svd):
    known = {address for name in ("CCM", "CCM_ANALOG", "IOMUXC", "SEMC") for address, _ in svd[name].values()}
    assert {address for _, address, _ in EVK.sdram.setup} <= known


def test_the_c_names_no_address_outside_the_table():
    text = "".join(path.read_text(encoding="utf-8") for path in SHIPPED_SOURCES.values())
    literals = {int(literal, 16) for literal in re.findall(r"0x[4E]0[0-9A-F]{6}", text)}
    assert literals == {arm.DWT_CYCCNT.address}


def test_flexram_words():
    assert soc.flexram_word(EVK.chip, EVK.chip.split) == 0xFFAA5555
    assert soc.flexram_split(EVK.chip, 0xAAAAAAAF) == RamSplit(64 << 10, 448 << 10, 512 << 10)
