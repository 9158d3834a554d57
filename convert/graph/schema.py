"""The names of the TFLite schema, as the reader and the writer both need them."""

import importlib
import re
from functools import cache
from typing import Any

import numpy as np
import tflite

FILE_IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
LAYER_NAMES_KEY = "edgesmith.layer_names"  # metadata: a JSON list, one name for each operator


def enumeration(name: str) -> dict[int, str]:
    members = vars(getattr(tflite, name)).items()
    return {value: member for member, value in members if isinstance(value, int)}


OPERATORS = enumeration("BuiltinOperator")
TENSOR_TYPES = enumeration("TensorType")
OPTION_TABLES = enumeration("BuiltinOptions")
OPAQUE = np.dtype("V1")  # strings, resources and other types that hold no numbers
# Not all that NumPy knows by name: importing ONNX or TensorFlow teaches it more.
_NUMBERS = re.compile(r"BOOL|U?INT(8|16|32|64)|FLOAT(16|32|64)|COMPLEX(64|128)")
DTYPES = {
    code: np.dtype(name.lower()) if _NUMBERS.fullmatch(name) else OPAQUE
    for code, name in TENSOR_TYPES.items()
}

OPTION_ENUMERATIONS = {
    "padding": enumeration("Padding"),
    "fused_activation_function": enumeration("ActivationFunctionType"),
    "weights_format": enumeration("FullyConnectedOptionsWeightsFormat"),
    "mode": enumeration("MirrorPadMode"),
    **dict.fromkeys(
        ["quantized_bias_type", "output_type", "out_type", "in_data_type", "out_data_type"], TENSOR_TYPES
    ),
}

# Operators whose table of options is not named after them.
_SHARED_TABLES = {
    "Pool2DOptions": ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"],
    "ReducerOptions": ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"],
    "MaximumMinimumOptions": ["MAXIMUM", "MINIMUM"],
    "L2NormOptions": ["L2_NORMALIZATION"],
    "SequenceRNNOptions": ["UNIDIRECTIONAL_SEQUENCE_RNN"],
}


@cache
def options_table(kind: str) -> str | None:
    for table, kinds in _SHARED_TABLES.items():
        if kind in kinds:
            return table
    wanted = kind.replace("_", "").lower() + "options"
    return next((table for table in OPTION_TABLES.values() if table.lower() == wanted), None)


def table_module(table: str) -> Any:
    """The generated module that reads and builds `table`."""
    return importlib.import_module(f"tflite.{table}")


@cache
def option_fields(table: str) -> dict[str, str]:
    """The schema's name of each field -> its accessor: stride_w -> StrideW."""
    prefix = f"{table}Add"
    accessors = [name.removeprefix(prefix) for name in vars(table_module(table)) if name.startswith(prefix)]
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", accessor).lower(): accessor for accessor in accessors}


def code_of(names: dict[int, str], name: str) -> int:
    return next(code for code, candidate in names.items() if candidate == name)
