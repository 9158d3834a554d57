"""Build generated C and run it, on the host or on a bare emulated Cortex-M7.

Many models go into one program, because starting a compiler costs more than a small model does.
"""

import ctypes
import subprocess
import sys

import numpy as np
import unicorn
from edgesmith.host_tools.virtual.timing.core import CoreCycles
from edgesmith.host_tools.virtual.timing.decode import decode
from elftools.elf.elffile import ELFFile
from support.programs import need_program
from unicorn import arm_const

WARNINGS = ["-std=c99", "-Wall", "-Wextra", "-Werror"]
GCC = [
    "arm-none-eabi-gcc",
    "-mcpu=cortex-m7",
    "-mthumb",
    "-mfpu=fpv5-d16",
    "-nostartfiles",
    "--specs=nosys.specs",
]
CLANG = [
    sys.executable,
    "-m",
    "ziglang",
    "cc",
    "-target",
    "thumb-freestanding-eabihf",
    "-mcpu=cortex_m7+fp_armv8d16",
]
TOOLCHAINS = {
    "gcc -O2": [*GCC, "-O2", "-mfloat-abi=hard"],
    "gcc -Os softfp": [*GCC, "-Os", "-mfloat-abi=softfp"],
    "gcc -O0": [*GCC, "-O0", "-mfloat-abi=hard"],
    "clang -O2": [*CLANG, "-O2", "-fno-sanitize=undefined", "-Wl,--no-gc-sections"],
}
OTHER_CORES = {  # GCC's flags, and Unicorn's model
    "cortex-m4": (["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16"], arm_const.UC_CPU_ARM_CORTEX_M4),
    "cortex-m33": (["-mcpu=cortex-m33", "-mfpu=fpv5-sp-d16"], arm_const.UC_CPU_ARM_CORTEX_M33),
}
STACK_TOP, STACK_BYTES, SPARE, RETURN = 0x20010000, 0x10000, 0x20010000, 0x30000000
PRESERVED = [getattr(arm_const, f"UC_ARM_REG_R{number}") for number in range(4, 12)]


def build(models, folder, command, output):
    """`models` are CompiledModels with different names."""
    need_program(command[0])
    folder.mkdir(parents=True, exist_ok=True)
    files = {name: text for model in models for name, text in model.files.items()}
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    # The assembly has no private names, so all of it can go through one process.
    includes = (f'#include "{name}"\n' for name in files if name.endswith(".S"))
    (folder / "all.S").write_text("".join(includes), encoding="utf-8")
    sources = [name for name in files if name.endswith(".c") and not name.endswith("_image.c")]
    libraries = ["-lm"] if "gcc" in command[0] else []
    done = subprocess.run(
        [*command, *WARNINGS, *sources, "all.S", "-o", output, *libraries],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return folder / output


class Runner:
    def run(self, model, runs):
        """The outputs of consecutive runs, as `support.graphs.run_tflm` gives them."""
        self.call(f"{model.name}_init")
        results = []
        for inputs in runs:
            for index, values in enumerate(inputs):
                self.write(self.call(f"{model.name}_input", index), np.ascontiguousarray(values).tobytes())
            self.call(f"{model.name}_run")
            results.append([self._output(model, index) for index in range(len(model.graph.outputs))])
        return results

    def _output(self, model, index):
        tensor = model.graph.outputs[index]
        return np.frombuffer(self.read(self.call(f"{model.name}_output", index), tensor.nbytes), tensor.dtype)


class Host(Runner):
    """The portable C. Undefined behaviour traps."""

    def __init__(
        self, models, folder, flags=("-O1", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error")
    ):
        self.library = ctypes.CDLL(
            str(build(models, folder, ["gcc", "-shared", "-fPIC", *flags], "models.so"))
        )

    def call(self, name, *arguments):
        function = getattr(self.library, name)
        function.restype = ctypes.c_void_p
        return function(*arguments)

    def read(self, address, size):
        return ctypes.string_at(address, size)

    def write(self, address, data):
        ctypes.memmove(address, data, len(data))


class CortexM7(Runner):
    """The DSP assembly, on the core that it was compiled for. A test may use a megabyte at SPARE."""

    def __init__(self, models, folder, toolchain="gcc -O2", flags=()):
        self.core = models[0].program.plan.target.core
        core_flags, emulated = OTHER_CORES.get(self.core.name, ([], arm_const.UC_CPU_ARM_CORTEX_M7))
        command = [*TOOLCHAINS[toolchain], *core_flags, *flags, f"-Wl,--entry={models[0].name}_init"]
        self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self.cpu.ctl_set_cpu_model(emulated)
        for start, size in (
            (0, 16 << 20),
            (STACK_TOP - STACK_BYTES, STACK_BYTES + (1 << 20)),
            (RETURN, 4096),
        ):
            self.cpu.mem_map(start, size)
        with build(models, folder, command, "models.elf").open("rb") as stream:
            elf = ELFFile(stream)
            for segment in elf.iter_segments("PT_LOAD"):
                self.cpu.mem_write(segment["p_vaddr"], segment.data())
            symbols = elf.get_section_by_name(".symtab").iter_symbols()
            self.symbols = {symbol.name: symbol["st_value"] for symbol in symbols}
        self.stack_used = 0

    def run(self, model, runs):
        results = super().run(model, runs)
        assert self.stack_used <= model.stack_bytes, f"{model.name} needs more stack than its header states"
        return results

    def cycles(self, model):
        """Of one run, as the virtual clock counts them on memory with no wait states."""
        numbers, trace = {}, []

        def record(_cpu, at, size, _):
            trace.append(numbers.setdefault((at, size), len(numbers)))

        hook = self.cpu.hook_add(unicorn.UC_HOOK_BLOCK, record)
        self.cpu.ctl_flush_tb()
        self.call(f"{model.name}_run")
        self.cpu.hook_del(hook)
        clock = CoreCycles(self.core)
        for at, size in numbers:
            clock.add(at, at + size, [instruction for _, instruction in decode(self.read(at, size), at)])
        return int(sum(clock.issue_cycles(0, np.array(trace))[1]) + sum(clock.branch_cycles(trace)[1]))

    def call(self, name, *arguments, interrupt=None):
        """`interrupt` counts the instructions to the next one, which wrecks what is below the stack."""
        cpu, floor = self.cpu, STACK_TOP - STACK_BYTES
        cpu.mem_write(floor, b"\xa5" * STACK_BYTES)
        for index, value in enumerate(arguments):
            cpu.reg_write(arm_const.UC_ARM_REG_R0 + index, value)
        for register in PRESERVED:
            cpu.reg_write(register, register)
        cpu.reg_write(arm_const.UC_ARM_REG_SP, STACK_TOP)
        cpu.reg_write(arm_const.UC_ARM_REG_LR, RETURN | 1)
        address = self.symbols[name]
        while address != RETURN:
            cpu.emu_start(address | 1, RETURN, count=interrupt() if interrupt else 0)
            address = cpu.reg_read(arm_const.UC_ARM_REG_PC)
            if interrupt:
                cpu.mem_write(cpu.reg_read(arm_const.UC_ARM_REG_SP) - 256, b"\x5a" * 256)
        assert [cpu.reg_read(register) for register in PRESERVED] == PRESERVED
        assert cpu.reg_read(arm_const.UC_ARM_REG_SP) == STACK_TOP
        if name.endswith("_run"):
            self.stack_used = len(cpu.mem_read(floor, STACK_BYTES).lstrip(b"\xa5"))
        return cpu.reg_read(arm_const.UC_ARM_REG_R0)

    def read(self, address, size):
        return bytes(self.cpu.mem_read(address, size))

    def write(self, address, data):
        self.cpu.mem_write(address, data)
