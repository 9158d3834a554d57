"""The firmware's own C behind a faulty line, on a simulated clock, so that thousands of runs take seconds."""

import ctypes
import random
from pathlib import Path
from types import SimpleNamespace

from edgesmith.common.files import write_files
from edgesmith.firmware_gen.application.sources import application
from edgesmith.firmware_gen.compiler import compile_graph
from edgesmith.firmware_gen.toolchain import shipped
from edgesmith.host_tools import board, diagnosis, link


def build_native_board(graph, folder, tool):
    model = compile_graph(graph)
    header = shipped("board.h")["board.h"].replace(
        "static inline uint32_t board_cycles(void)", "uint32_t board_cycles(void); //"
    )
    files = {**model.files, **application(graph)(model), "board.h": header}
    write_files({folder / name: text for name, text in files.items()})
    harness = Path(__file__).with_suffix(".c")
    flags = ("-O1", "-Wall", "-Wextra", "-Werror", "-I.", "-DMODEL_PROFILE", "-shared", "-fPIC")
    tool(
        folder,
        "gcc",
        *flags,
        harness,
        *(name for name in files if name.endswith(".c") and name != "app_main.c"),
        "-lm",
        "-o",
        "board.so",
    )
    return ctypes.CDLL(str(folder / "board.so"))


class FaultyPort:
    """`fault_rate` is the chance that a burst of bytes is damaged or delayed, or that the board resets."""

    port = "test"
    timeout = 0.05

    def __init__(self, firmware, monkeypatch, seed=0, fault_rate=0.0, fastest_baud=1_000_000):
        self.firmware, self.random, self.fault_rate = firmware, random.Random(seed), fault_rate
        self.baudrate, self.fastest_baud = 115200, fastest_baud
        self.now, self.stalled_until, self.is_cut = 0.0, 0.0, False
        self.to_board, self.to_host = bytearray(), bytearray()
        for module in (board, diagnosis, link):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(link, "secrets", SimpleNamespace(randbelow=self.random.randrange))
        self.variable("sent_count").value = 0
        firmware.power_on()

    def variable(self, name):
        return ctypes.c_uint32.in_dll(self.firmware, name)

    @property
    def in_waiting(self):
        return len(self.to_host) if self.now >= self.stalled_until else 0

    def write(self, data):
        self.to_board += self._carry(data, self.variable("line_baud").value)
        self.wait(10 * len(data) / self.baudrate)

    def read(self, count):
        if count and not self.in_waiting:
            self.wait(self.timeout)
        data = bytes(self.to_host[: min(count, self.in_waiting)])
        del self.to_host[: len(data)]
        return data

    def wait(self, seconds):
        self.now += seconds
        assert self.now < 3600, "the host hangs"
        self.variable("clock_us").value += int(seconds * 1e6)
        arriving = bytes(self.to_board) if self.now >= self.stalled_until else b""
        del self.to_board[: len(arriving)]
        baud, count = self.variable("line_baud").value, self.variable("sent_count")
        self.firmware.step(arriving, len(arriving))
        sent, count.value = ctypes.string_at(ctypes.addressof(self.variable("sent")), count.value), 0
        self.to_host += self._carry(sent, baud)

    def _carry(self, data, board_baud):
        if self.is_cut or not data:
            return b""
        if board_baud != self.baudrate or self.baudrate > self.fastest_baud:
            return self.random.randbytes(len(data))
        if self.random.random() >= self.fault_rate:
            return data
        at = self.random.randrange(len(data))
        match self.random.choice(["drop", "flip", "repeat", "cut", "echo", "stall", "reset"]):
            case "drop":
                return data[:at] + data[at + 1 :]
            case "flip":
                return data[:at] + bytes([data[at] ^ 1 << self.random.randrange(8)]) + data[at + 1 :]
            case "repeat":
                return data[: at + 1] + data[at:]
            case "cut":
                return data[:at]
            case "echo":
                return data * 2
            case "stall":
                self.stalled_until = self.now + self.random.choice([0.3, 1.5, 6])
            case "reset":
                self.firmware.power_on()
        return data
