"""inspect"""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from . import options
from .option_groups import with_groups
from .output import print_table, report

if TYPE_CHECKING:
    from ..firmware_gen.inspection import Inspection, TensorReport

app = typer.Typer()


@app.command("inspect")
@with_groups
def inspect_command(
    model: options.Model,
    calibration: options.Calibration = None,
    preprocessing: options.MeanStdBgr = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's layers, MACs and memory, and why any layer would not compile."""
    from ..firmware_gen.inspection import inspect_model

    result = inspect_model(model, calibration, preprocessing)
    report(asdict(result), as_json, lambda: _show(result))


def _show(result: "Inspection") -> None:
    for role, tensors in (("Input", result.inputs), ("Output", result.outputs)):
        for tensor in tensors:
            scale = (
                "" if tensor.scale is None else f", scale {tensor.scale:.6g}, zero point {tensor.zero_point}"
            )
            print(f"{role + ':':<8}{tensor.name!r} {_typed(tensor)}{scale}")
    rows = [
        (
            "".join(filter(str.isprintable, layer.name)),
            layer.kind + " (!)" * bool(layer.problems),
            " ".join(map(_typed, layer.outputs)),
            layer.macs or "",
            layer.weight_bytes or "",
            layer.live_bytes,
        )
        for layer in result.layers
    ]
    print_table(["Layer", "Operator", "Output", ">MACs", ">Weight bytes", ">Live bytes"], rows)
    print(f"MACs:        {result.macs:,}")
    print(f"Parameters:  {result.parameters:,} ({result.weight_bytes:,} bytes)")
    print(f"Peak memory: {result.peak_live_bytes:,} bytes, with each tensor held whole")
    if result.compiles:
        print(f"Compiled:    {result.ram_bytes:,} bytes of RAM, about {result.flash_bytes:,} of flash")
    else:
        print("\nIt cannot be compiled.")
        for layer in result.layers:
            for problem in layer.problems:
                print(f"  {layer.name!r} ({layer.kind}): {problem}")
        print(result.remedy)
    if beyond := sorted({layer.kind for layer in result.layers if layer.runs_in_tflm is False}):
        print(f"Stock tflite-micro lacks, or gets wrong, its {', '.join(beyond)}.")


def _typed(tensor: "TensorReport") -> str:
    return f"{tensor.type}[{','.join(map(str, tensor.shape))}]"
