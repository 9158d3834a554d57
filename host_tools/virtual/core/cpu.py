"""The core, on Unicorn.

Callbacks that run millions of times go past Unicorn's Python wrappers, which cost more than they do.
An exception in one would be lost, so it must catch its own and pass it to `stop`.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Protocol, Self

import unicorn
from unicorn import arm_const
from unicorn.unicorn_py3.arch.arm import UcAArch32
from unicorn.unicorn_py3.unicorn import UcError, uclib

# The first argument is the engine. The last, user data, is never set and so left out.
OnBlock = Callable[[int, int, int], None]  # address, size
OnRead = Callable[[int, int, int], int]  # offset, size
OnWrite = Callable[[int, int, int, int], None]  # offset, size, value
_PLACE = (ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint32)
_ON_BLOCK = ctypes.CFUNCTYPE(None, *_PLACE)
_ON_READ = ctypes.CFUNCTYPE(ctypes.c_uint64, *_PLACE)
_ON_WRITE = ctypes.CFUNCTYPE(None, *_PLACE, ctypes.c_uint64)


class Device(Protocol):
    def read(self, address: int, size: int = 4) -> int: ...

    def write(self, address: int, value: int, size: int = 4) -> None: ...


class Cpu(UcAArch32):
    def __new__(cls) -> Self:
        return object.__new__(cls)  # Uc's own would choose a class by its arguments

    def __init__(self) -> None:
        super().__init__(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)  # UC_MODE_MCLASS would force an M33
        self.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M7)
        self.ctl_exits_enabled(True)  # and none is set, so a run has no end address
        self.stop_reason: Exception | None = None
        self.register_ranges: list[range] = []
        self._kept_alive: list[object] = []

    def run(self, entry: int) -> None:
        """Until the core sleeps or is stopped. Raises the reason for that, if there is one."""
        self.stop_reason = None
        try:
            self.emu_start(entry, 0)
        except UcError:
            if self.stop_reason is None:
                raise
        if self.stop_reason is not None:
            raise self.stop_reason

    def stop(self, reason: Exception) -> None:
        self.stop_reason = self.stop_reason or reason
        self.emu_stop()

    def hook_blocks(self, on_block: OnBlock) -> None:
        callback, hook = _ON_BLOCK(on_block), ctypes.c_size_t()
        self._kept_alive.append(callback)
        _check(uclib.uc_hook_add(self._uch, ctypes.byref(hook), unicorn.UC_HOOK_BLOCK, callback, None, 1, 0))

    def map_registers(self, address: int, size: int, on_read: OnRead, on_write: OnWrite) -> None:
        read, write = _ON_READ(on_read), _ON_WRITE(on_write)
        self._kept_alive += [read, write]
        self.register_ranges.append(range(address, address + size))
        _check(uclib.uc_mmio_map(self._uch, address, size, read, None, write, None))

    def map_device(self, address: int, size: int, device: Device) -> None:
        """For registers off the hot path: the device sees whole addresses, and may raise."""

        def read(_engine: int, offset: int, width: int) -> int:
            try:
                return device.read(address + offset, width)
            except Exception as error:
                self.stop(error)
                return 0

        def write(_engine: int, offset: int, width: int, value: int) -> None:
            try:
                device.write(address + offset, value, width)
            except Exception as error:
                self.stop(error)

        self.map_registers(address, size, read, write)

    def register_reader(self, names: Sequence[str]) -> tuple[Callable[[], int], memoryview]:
        """A function, and the words into which it reads. Unicorn's own batch read costs 30 times as much."""
        return self._batch("uc_reg_read_batch", names)

    def register_writer(self, names: Sequence[str]) -> tuple[Callable[[], int], memoryview]:
        """A function, and the words that it writes, in order."""
        return self._batch("uc_reg_write_batch", names)

    def _batch(self, function: str, names: Sequence[str]) -> tuple[Callable[[], int], memoryview]:
        count = len(names)
        values = (ctypes.c_uint32 * count)()
        numbers = (ctypes.c_int * count)(*map(register_number, names))
        pointers = (ctypes.c_void_p * count)(*(ctypes.addressof(values) + 4 * n for n in range(count)))
        self._kept_alive.append(values)
        # With no prototype, references pass as they are; and the interpreter's lock is kept.
        call = ctypes.PYFUNCTYPE(ctypes.c_int)((function, uclib))
        call.argtypes = None  # pyright: ignore[reportAttributeAccessIssue]
        assert self._uch is not None
        engine = ctypes.cast(self._uch, ctypes.POINTER(ctypes.c_char)).contents
        batch = partial(call, *map(ctypes.byref, (engine, numbers, pointers)), count)
        return batch, memoryview(values).cast("B").cast("I")

    def __getitem__(self, register: str) -> int:
        return int(self.reg_read(register_number(register)))

    def __setitem__(self, register: str, value: int) -> None:
        self.reg_write(register_number(register), value)


@cache
def register_number(name: str) -> int:
    return getattr(arm_const, f"UC_ARM_REG_{name.upper()}")


def _check(status: int) -> None:
    if status != unicorn.UC_ERR_OK:
        raise UcError(status)
