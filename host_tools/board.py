"""A board that runs edgesmith firmware, real or virtual, from Python."""

import struct
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import serial

from ..common.errors import EdgesmithError
from ..convert.graph.ir import Graph, Tensor
from ..convert.loading import load_graph
from ..firmware_gen.application import protocol
from ..firmware_gen.application.fingerprint import fingerprint
from ..firmware_gen.application.protocol import CHUNK_BYTES, Command, Description, Region, Status
from ..tasks.inputs.arrays import as_input
from .diagnosis import explain_silence
from .link import SLOW_RUN_SECONDS, Link, NoReplyError
from .ports import DEFAULT_BAUD, FAST_BAUD, PortLostError, open_port, reopen_port, reporting_loss

MAX_DESCRIPTION_BYTES = 1 << 20
ROUNDS = 4  # of connecting again and starting a job over
ATTEMPTS = 8  # of one request
RELEASE_SECONDS = 0.5  # a board that is busy is not waited for: it gives up on its host by itself
VIRTUAL_SLOWDOWN = 20  # of the time allowed for a run
VIRTUAL_BYTES_A_SECOND = 50

Result = TypeVar("Result")


@dataclass(frozen=True)
class Timeouts:
    """Seconds."""

    connect: float = 8.0  # the board listens only between two runs of its sample
    run: float = 30.0
    reply: float = 0.5
    hello: float = 0.05
    reopen: float = 5.0  # for a USB port that a reset has taken away


@dataclass(frozen=True)
class Run:
    outputs: list[np.ndarray]
    cycles: int
    ms: float
    estimated: bool  # true on the virtual board
    layer_cycles: list[int] | None
    inputs: list[np.ndarray] = field(default_factory=list)
    result: bytes = b""  # the firmware's model_result_t
    feed_cycles: int = 0  # that the stream took to make this input
    decode_cycles: int = 0


class _OutOfStep(EdgesmithError):
    """The board was reset, or holds other data than it was sent. The job must start over."""

    def __init__(self) -> None:
        super().__init__("The board keeps losing its data.", "Check its power and cable, then try again.")


class Board:
    """`with Board(port) as board: board.infer(x)`.

    `port` is a device, a pyserial URL, an open port, or None to find the board by its USB id.
    With `model`, a board that holds any other is refused. `fast_baud=None` keeps the console's rate.
    """

    def __init__(
        self,
        port: str | serial.Serial | None = None,
        model: str | Path | Graph | None = None,
        *,
        baud: int = DEFAULT_BAUD,
        fast_baud: int | None = FAST_BAUD,
        timeouts: Timeouts | None = None,
    ) -> None:
        expected = load_graph(model) if isinstance(model, str | Path) else model
        self._owns_port = port is None or isinstance(port, str)
        self._port = open_port(port, baud) if port is None or isinstance(port, str) else port
        self._port_name = port if isinstance(port, str) else None
        self._link = Link(self._port)
        self._console_baud, self._fast_baud = self._port.baudrate, fast_baud
        self._timeouts = timeouts or Timeouts()
        self._runs: int | None = None  # since the board's last RESET
        self._last_reply: float | None = None
        try:
            self._identity = self._greet()
            _, is_virtual, self.clock_hz, size, checksum, self._counts_layers = self._identity
            self.is_virtual = bool(is_virtual)
            self.description = Description.decode(
                self._persist(lambda: self._read_description(size, checksum))
            )
            if expected is not None:
                self._require(expected)
            self._speed_up()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        return self.description.graph.name

    @property
    def inputs(self) -> list[Tensor]:
        return self.description.graph.inputs

    @property
    def outputs(self) -> list[Tensor]:
        return self.description.graph.outputs

    def infer(self, *inputs: np.ndarray) -> np.ndarray | list[np.ndarray]:
        """The output in its own type, or a list of several. Floats are quantized on the way in."""
        outputs = self.run(inputs).outputs
        return outputs[0] if len(outputs) == 1 else outputs

    def run(self, inputs: Sequence[np.ndarray], by_layer: bool = False) -> Run:
        """One inference, with its cycles."""
        if len(inputs) != len(self.inputs):
            raise EdgesmithError(
                f"{self.name} takes {len(self.inputs)} inputs, not {len(inputs)}.", "Give one array for each."
            )
        if by_layer and not self._counts_layers:
            raise EdgesmithError("This firmware does not time its layers.", "Make it with `edgesmith build`.")
        blocks = [
            as_input(values, tensor).tobytes() for values, tensor in zip(inputs, self.inputs, strict=True)
        ]
        return self._persist(lambda: self._run(blocks, by_layer))

    def stream(self, samples: np.ndarray, by_layer: bool = False) -> list[Run]:
        """From a reset, feed raw samples to the firmware's front end, and run each input that it makes."""
        size, data = self.description.sample_bytes, samples.tobytes()
        if not size or len(data) != size * len(samples):
            raise EdgesmithError(
                f"The firmware takes {f'samples of {size} bytes' if size else 'no stream'}.",
                "Build it with the options that describe the stream, and give samples of its type.",
            )
        return self._persist(lambda: self._stream(data, by_layer))

    def reset(self) -> None:
        """Clear the state of a model that has some, before the next run."""
        self._runs = None

    def close(self) -> None:
        """Let the board run its own sample again."""
        with suppress(EdgesmithError):
            if self._last_reply is not None:
                self._last_reply = None
                self._link.request(Command.RELEASE, timeout=RELEASE_SECONDS, attempts=2)
        with suppress(EdgesmithError):
            self._use_baud(self._console_baud)
        if self._owns_port:
            self._port.close()

    def _persist(self, job: Callable[[], Result]) -> Result:
        """Do a job, starting over after a reset or a long gap in the line."""
        idle_ms = 1000 * (time.monotonic() - (self._last_reply or 0))
        if self._port.baudrate != self._console_baud and idle_ms > 0.8 * protocol.FAST_BAUD_IDLE_MS:
            self._reconnect()
            self._speed_up()
        for _ in range(ROUNDS - 1):
            try:
                return job()
            except PortLostError as error:
                self._reopen(error)
            except (NoReplyError, _OutOfStep):
                pass
            self._reconnect()
        return job()

    def _reopen(self, loss: PortLostError) -> None:
        if not self._owns_port:
            raise loss
        self._port.close()  # or Linux would give the device another name
        port = reopen_port(self._port_name, self._console_baud, self._timeouts.reopen)
        if port is None:
            raise loss
        self._port, self._link = port, Link(port)

    def _greet(self) -> tuple[int, ...]:
        for _ in range(ROUNDS - 1):
            try:
                return self._call()
            except PortLostError as error:
                self._reopen(error)
        return self._call()

    def _call(self) -> tuple[int, ...]:
        """Call until the board answers, at each rate that it may be using."""
        rates = list(
            dict.fromkeys([self._port.baudrate, self._console_baud, self._fast_baud or self._console_baud])
        )
        if self._last_reply is None:
            rates = [self._console_baud]
        start = time.monotonic()
        while time.monotonic() - start < self._patience() and not self._link.heard_fault:
            for rate in rates:
                self._use_baud(rate)
                with suppress(NoReplyError, _OutOfStep):
                    # A board that answers late must not be buried under more calls.
                    is_late = self._last_reply is None and self._link.late_replies > 0
                    reply = self._ask(
                        Command.HELLO, timeout=self._timeouts.reply if is_late else self._timeouts.hello
                    )
                    if reply[:4] not in (_words(1), _words(protocol.VERSION)) or len(reply) != 24:
                        raise EdgesmithError(
                            "The firmware on the board is from another version of edgesmith.",
                            "Build and flash it again, or upgrade edgesmith.",
                        )
                    return struct.unpack("<6I", reply)
        self._use_baud(self._console_baud)
        raise explain_silence(self._port, self._link.heard)

    def _patience(self) -> float:
        is_slow = self._link.awaits_slow_run or self._link.late_replies > 0
        return max(self._timeouts.connect, SLOW_RUN_SECONDS if self._last_reply is None and is_slow else 0)

    def _reconnect(self) -> None:
        self._link.heard = b""
        if self._greet() != self._identity:
            raise EdgesmithError("The board's firmware changed while in use.", "Connect to it again.")

    def _speed_up(self) -> None:
        if not self._fast_baud or self._fast_baud <= self._port.baudrate or self.is_virtual:
            return
        try:
            self._ask(Command.SET_BAUD, _words(self._fast_baud))
            self._use_baud(self._fast_baud)
            self._ask(Command.HELLO, timeout=self._timeouts.hello)
        except (EdgesmithError, ValueError):
            self._fast_baud = None
            self._use_baud(self._console_baud)
            self._reconnect()  # the board gives up the fast rate by itself

    def _use_baud(self, rate: int) -> None:
        if rate != self._port.baudrate:  # some adapters drop bytes even when set to the rate that they have
            with reporting_loss(self._port):
                self._port.baudrate = rate

    def _require(self, expected: Graph) -> None:
        held, wanted = self.description.fingerprint, fingerprint(expected)
        if held != wanted:
            raise EdgesmithError(
                f"The board holds {self.name} ({held}), not {expected.name} ({wanted}).",
                "Put this model on it first, with `build` and `flash`, or with `compile --server`.",
            )

    def _stream(self, data: bytes, by_layer: bool) -> list[Run]:
        self._ask(Command.RESET)
        self._runs, size, runs = 0, self.description.sample_bytes, []
        room = self.description.stream_buffer_bytes // size
        for start in range(0, len(data) // size, room):
            piece, first = data[start * size : (start + room) * size], 0
            self._write(protocol.STREAM_INDEX, piece)
            while rest := piece[first * size :]:
                request = _words(start + first, first, len(rest) // size, zlib.crc32(rest))
                taken, is_ready = struct.unpack(
                    "<2I", self._ask(Command.FEED, request, attempts=self._waits())
                )
                first += taken
                if is_ready:
                    made = self._read(Region.INPUT, 0, self.inputs[0].nbytes)
                    runs.append(self._run([made], by_layer, is_written=True))
        return runs

    def _write(self, index: int, block: bytes) -> None:
        for offset in range(0, len(block), CHUNK_BYTES):
            piece = block[offset : offset + CHUNK_BYTES]
            self._ask(Command.WRITE, _words(index, offset) + piece, self._transfer_seconds(len(piece)))

    def _transfer_seconds(self, count: int) -> float:
        """The virtual board is slow to emulate an interrupt for every few bytes."""
        return (
            self._timeouts.reply
            + self._link.wire_seconds(count)
            + self.is_virtual * count / VIRTUAL_BYTES_A_SECOND
        )

    def _waits(self) -> int:
        """The attempts that a request gets while the board computes."""
        seconds = self._timeouts.run * (VIRTUAL_SLOWDOWN if self.is_virtual else 1)
        return max(ATTEMPTS, round(seconds / self._timeouts.reply))

    def _run(self, blocks: list[bytes], by_layer: bool, is_written: bool = False) -> Run:
        if self._runs is None:
            self._ask(Command.RESET)
            self._runs = 0
        request = _words(self._runs, zlib.crc32(b"".join(blocks)), by_layer)
        try:
            for index, block in enumerate([] if is_written else blocks):
                self._write(index, block)
            reply = self._ask(Command.RUN, request, attempts=self._waits()).ljust(
                20, b"\0"
            )  # as of version 1
            cycles, checksum, result_checksum, *task_cycles = struct.unpack("<5I", reply)
            result = self._read(Region.RESULT, 0, self.description.result_bytes)
            results = [self._read(Region.OUTPUT, index, out.nbytes) for index, out in enumerate(self.outputs)]
            if (zlib.crc32(b"".join(results)), zlib.crc32(result)) != (checksum, result_checksum):
                raise _OutOfStep
            layers = (
                self._read(Region.LAYER_CYCLES, 0, 4 * self.description.layer_count) if by_layer else None
            )
            layer_cycles = None if layers is None else np.frombuffer(layers, "<u4").tolist()
            if layer_cycles and sum(layer_cycles) % (1 << 32) != cycles:
                raise _OutOfStep
        except (NoReplyError, _OutOfStep, PortLostError) as error:
            had_state, self._runs = self.description.is_stateful and self._runs > 0 and not is_written, None
            if had_state:
                raise EdgesmithError(
                    "The board was reset or cut off, and the model's state is lost.",
                    "Check its power and cable, and run the sequence from its start.",
                ) from error
            raise
        self._runs += 1
        cycles = sum(layer_cycles) if layer_cycles else cycles  # the sum outlasts the counter's 32 bits
        inputs, outputs = _arrays(blocks, self.inputs), _arrays(results, self.outputs)
        ms = 1000 * cycles / self.clock_hz
        return Run(outputs, cycles, ms, self.is_virtual, layer_cycles, inputs, result, *task_cycles)

    def _read_description(self, size: int, checksum: int) -> bytes:
        data = self._read(Region.DESCRIPTION, 0, min(size, MAX_DESCRIPTION_BYTES))
        if zlib.crc32(data) != checksum:
            raise _OutOfStep
        return data

    def _read(self, region: Region, index: int, size: int) -> bytes:
        pieces = []
        for offset in range(0, size, CHUNK_BYTES):
            count = min(CHUNK_BYTES, size - offset)
            timeout = self._transfer_seconds(count)
            pieces.append(self._ask(Command.READ, _words(region, index, offset, count), timeout))
        return b"".join(pieces)

    def _ask(
        self, command: Command, payload: bytes = b"", timeout: float | None = None, attempts: int = ATTEMPTS
    ) -> bytes:
        reply = self._link.request(command, payload, timeout or self._timeouts.reply, attempts)
        self._last_reply = time.monotonic()
        if reply[:4] in (_words(Status.OUT_OF_STEP), _words(Status.WRONG_INPUT)):
            raise _OutOfStep
        if reply[:4] != _words(Status.OK):
            raise EdgesmithError(
                f"The board refused {command.name}.", "Reset it, or build and flash it again."
            )
        return reply[4:]


def _arrays(blocks: list[bytes], tensors: list[Tensor]) -> list[np.ndarray]:
    pairs = zip(blocks, tensors, strict=True)
    return [np.frombuffer(data, tensor.dtype).reshape(tensor.shape).copy() for data, tensor in pairs]


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)
