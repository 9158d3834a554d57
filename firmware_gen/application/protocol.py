"""The application's requests, for the firmware and for the host. Every field is a little-endian u32.

A reply starts with a Status. Every request is safe to repeat.
"""

import json
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from ...common.errors import EdgesmithError
from ...common.preprocessing import METADATA_KEY as PREPROCESSING_KEY
from ...convert.graph.ir import Graph, Quantization, Tensor

VERSION = 2  # 1 had no FEED, no result and no cycles of the task
CHUNK_BYTES = 1024  # the most data in one WRITE or READ
STREAM_INDEX = 0xFFFFFFFF  # WRITE to this input fills the buffer that FEED takes samples from
STREAM_BUFFER_BYTES = 4096
FAST_BAUD_IDLE_MS = 1000  # then the board returns to its console's rate
HOST_IDLE_MS = 10_000  # then it runs its own sample again, unless that would lose a model's state
BANNER = " example using a compiled edgesmith model."
ESTIMATE_LINE = "Virtual board: the time is an estimate."


class Command(IntEnum):
    HELLO = 1  # -> version, is virtual, clock in Hz, the description's size and CRC, has cycles by layer
    READ = 2  # region, index, offset, size -> bytes
    WRITE = 3  # input index, offset, bytes
    RESET = 4  # clears the state of the model, its stream and its decoder
    # Runs since RESET, CRC of the inputs, count by layer
    # -> cycles, CRC of the outputs, CRC of the result, cycles of feeding since the last run, and of decoding
    RUN = 5
    SET_BAUD = 6  # rate, which applies after the reply
    RELEASE = 7  # back to the console's rate and the embedded sample
    DOWNLOADER = 8  # hand the chip to the boot ROM, for flashing
    FEED = 9  # samples since RESET, first in the buffer, count, their CRC -> taken, is the input ready


class Region(IntEnum):
    DESCRIPTION = 0
    OUTPUT = 1
    LAYER_CYCLES = 2
    INPUT = 3
    RESULT = 4


class Status(IntEnum):
    OK = 0
    REFUSED = 1  # an unknown command, or an argument out of range
    OUT_OF_STEP = 2  # the board has not run what the host thinks that it has
    WRONG_INPUT = 3


@dataclass(frozen=True)
class Description:
    """What a firmware says of its model, so that a host needs no model file."""

    graph: Graph  # the name, inputs, outputs and preprocessing alone
    fingerprint: str
    is_stateful: bool
    layer_count: int
    code_checksum: int  # of the generated code, which also depends on the compiler's version and options
    stream_checksum: int | None = None  # of the C that turns a stream into inputs
    decoder_checksum: int | None = None
    sample_bytes: int = 0  # of one sample of the stream
    result_bytes: int = 0
    costs: Any = None  # of the layers and the memory, from a project that the host cannot build itself

    @property
    def stream_buffer_bytes(self) -> int:
        return max(STREAM_BUFFER_BYTES, -(-self.sample_bytes // 4) * 4)

    def encode(self) -> bytes:
        stored = {
            "name": self.graph.name,
            "fingerprint": self.fingerprint,
            "inputs": [_encode_tensor(tensor) for tensor in self.graph.inputs],
            "outputs": [_encode_tensor(tensor) for tensor in self.graph.outputs],
            "preprocessing": self.graph.metadata.get(PREPROCESSING_KEY, b"").decode(),
            "stateful": self.is_stateful,
            "layers": self.layer_count,
            "code": self.code_checksum,
            "task": [self.stream_checksum, self.decoder_checksum, self.sample_bytes, self.result_bytes],
        } | ({"costs": self.costs} if self.costs else {})
        return json.dumps(stored, separators=(",", ":")).encode()

    @staticmethod
    def decode(data: bytes) -> "Description":
        try:
            stored = json.loads(data)
            inputs = [_decode_tensor(*fields) for fields in stored["inputs"]]
            outputs = [_decode_tensor(*fields) for fields in stored["outputs"]]
            metadata = {PREPROCESSING_KEY: text.encode()} if (text := stored["preprocessing"]) else {}
            graph = Graph([], inputs, outputs, str(stored["name"]), metadata)
            stream, decoder, sample_bytes, result_bytes = stored.get("task", (None, None, 0, 0))
            model = stored["fingerprint"], stored["stateful"], int(stored["layers"]), stored["code"]
            return Description(
                graph, *model, stream, decoder, int(sample_bytes), int(result_bytes), stored.get("costs")
            )
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise EdgesmithError(
                "The board's description of its model is damaged.", "Build and flash the firmware again."
            ) from error


def _encode_tensor(tensor: Tensor) -> list[Any]:
    return [tensor.shape, tensor.dtype.name, tensor.scale, tensor.zero_point]


def _decode_tensor(shape: list[int], dtype: str, scale: float, zero_point: int) -> Tensor:
    quantization = Quantization.per_tensor(scale, zero_point) if scale else None
    return Tensor("", tuple(map(int, shape)), np.dtype(dtype), quantization)
