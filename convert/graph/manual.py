"""The tables of docs/operators.md, from the definitions and limits themselves.

python -m edgesmith.convert.graph.manual docs/operators.md
"""

import sys
from pathlib import Path

from . import reader, schema
from .folding import FOLDED_ONLY
from .limits import GENERAL_LIMITS, consistent_shapes, operands_present, rule_of
from .operators import detection
from .operators.definition import ANY, DEFINITIONS, LIMITS, Definition
from .workload import MAX_MACS, MAX_VALUES

MARK = "<!-- The rest is generated: python -m edgesmith.convert.graph.manual docs/operators.md -->"


def refreshed(page: str) -> str:
    """The page with all after the mark written anew."""
    kinds = sorted(set(DEFINITIONS) & {*schema.OPERATORS.values(), detection.KIND})
    rows = [
        f"| {kind} | {_types(DEFINITIONS[kind])} | {' '.join(map(rule_of, LIMITS[kind]))} |" for kind in kinds
    ]
    folded = ", ".join(sorted(set(FOLDED_ONLY) - set(DEFINITIONS)))
    ranks = sorted({definition.tflm_rank for definition in DEFINITIONS.values() if definition.tflm_rank})
    lines = [
        MARK,
        "",
        "## Operators",
        "",
        f"`any` is {', '.join(ANY)}. A type marked † is compiled although tflite-micro lacks it.",
        "",
        "| operator | types | limits |",
        "|---|---|---|",
        *rows,
        "",
        f"{folded} are folded away, as is every operator whose inputs are constants.",
        "uint8 layers are restated as int8 ones, so they have those limits.",
        "VAR_HANDLE and CALL_ONCE become variables with their first values.",
        "",
        "## Limits of every operator",
        "",
        *(f"- {rule_of(check)}" for check in (operands_present, *GENERAL_LIMITS, consistent_shapes)),
        "",
        f"A file may have up to {reader.MAX_FILE_BYTES >> 20:,} MiB, {reader.MAX_OPERATORS:,} operators and "
        f"{reader.MAX_TENSORS:,} tensors, each of up to {reader.MAX_RANK} dimensions.",
        f"One run may compute {MAX_VALUES:,} values, with the work of {MAX_MACS:,} multiply-accumulates.",
        "",
        "## Limits of tflite-micro alone",
        "",
        "`compile` has none of these, and `convert` restates int8 layers that break them.",
        "",
        "- A CONCATENATION may have at most 10 inputs.",
        "- A comparison's scales must be below 1.",
        "- Indices, axes and paddings must be int32, and CAST takes no uint8 or int64.",
        *(f"- At most {rank} dimensions: {_kinds_of_rank(rank)}." for rank in ranks),
    ]
    return page.partition(MARK)[0] + "\n".join(lines) + "\n"


def _kinds_of_rank(rank: int) -> str:
    return ", ".join(sorted(kind for kind, definition in DEFINITIONS.items() if definition.tflm_rank == rank))


def _types(definition: Definition) -> str:
    if all(tuple(results) == (name,) for name, results in definition.types.items()):
        if tuple(definition.types) == ANY:
            marked = ", ".join(f"{name}†" for name in definition.beyond_tflm)
            return "any†" if tuple(definition.beyond_tflm) == ANY else f"any ({marked})" if marked else "any"
        return ", ".join(name + "†" * (name in definition.beyond_tflm) for name in definition.types)
    by_results: dict[str, list[str]] = {}
    for name, results in definition.types.items():
        by_results.setdefault(", ".join(results), []).append(name + "†" * (name in definition.beyond_tflm))
    return "; ".join(f"{', '.join(names)} → {results}" for results, names in by_results.items())


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(refreshed(path.read_text(encoding="utf-8")), encoding="utf-8")
