"""The figures of a capsule network's model card, from its int8 file.

    python benchmarks/rcnx.py [MODEL] [--data CIFAR10]

With --data it also runs the whole test part through the compiled C.
"""

import argparse
from pathlib import Path

from edgesmith.cli.output import print_table
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_graph
from edgesmith.host_tools.estimate import estimate_latency
from edgesmith.host_tools.profile.measure import profile_model
from edgesmith.host_tools.validate import validate

TRUNK_KINDS = ("CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MEAN")


def is_trunk(name: str, kind: str) -> bool:
    """Everything else counts as votes, routing and squash."""
    in_a_level = name.startswith(("stem", "level")) and "routing" not in name and "squash" not in name
    return in_a_level or (kind in TRUNK_KINDS and "routing" not in name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="zoo:rcnx")
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()

    graph = load_graph(arguments.model)
    compiled, latency, profile = compile_graph(graph), estimate_latency(graph), profile_model(arguments.model)
    routing = sum(layer.cycles for layer in profile.layers if not is_trunk(layer.name, layer.kind))
    rows = [
        ("MACs", profile.macs),
        ("ms, estimated, first inference", f"{latency.ms:.1f}"),
        ("ms, estimated, as `profile` reports", f"{profile.ms:.1f}"),
        ("votes, routing and squash", f"{routing / profile.cycles:.1%}"),
        ("working RAM with stack, bytes", compiled.ram_bytes + compiled.stack_bytes),
        *((f"firmware in {region}, bytes", used) for region, used in profile.memory.items()),
    ]
    if arguments.data:
        result = validate(arguments.model, arguments.data)
        rows.append((f"accuracy on {result.samples:,} pictures", f"{result.accuracy:.2%}"))
        rows.append(("outputs that differ from the interpreter's", result.mismatches))
    print_table(["figure", ">value"], rows)


if __name__ == "__main__":
    main()
