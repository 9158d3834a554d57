"""`convert`."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from . import options, task_options
from .option_groups import with_groups
from .output import print_table, report

if TYPE_CHECKING:
    from ..convert.conversion import ConversionReport

app = typer.Typer()

InputShapes = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]96x96x3", help="An input's sizes, if they are open. Repeat it for each."),
]


@app.command()
@with_groups
def convert(
    model: options.Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .tflite or .onnx file to write.")],
    calibration: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Typical inputs, which set the int8 ranges.")
    ] = None,
    evaluation: Annotated[
        Path | None,
        typer.Option("--eval", metavar="DATA", help="Measure the task's metric, and each layer's error."),
    ] = None,
    labels: options.Labels = None,
    task: task_options.Task = None,
    preprocessing: options.MeanStdBgr = None,
    input_shape: InputShapes = None,
    input_value: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=16000", help="Make an ONNX input a constant. Repeat it for each."),
    ] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(metavar="IN=OUT", help="Keep an output as the next run's input. Repeat it for each."),
    ] = None,
    samples: Annotated[int, typer.Option(min=1, help="The most calibration samples to use.")] = 1000,
    keep_float: Annotated[bool, typer.Option("--float", help="Write a float32 .tflite.")] = False,
    activations: Annotated[
        Literal["auto", "int8", "int16"],
        typer.Option(
            help="auto keeps 8 bits where they are enough, and gives 16 to the tensors that need them."
        ),
    ] = "auto",
    keep_poor: Annotated[
        bool, typer.Option("--keep-poor", help="Write int8 even if its error is as large as its output.")
    ] = False,
    qat: Annotated[bool, typer.Option("--qat", help="Fine-tune for int8 on the calibration data.")] = False,
    prune: Annotated[float, typer.Option(help="Fine-tune with this share of the weights at zero.")] = 0.0,
    epochs: Annotated[
        int | None, typer.Option(help="Of fine-tuning. By default 2, or more for few samples.")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(help="Of fine-tuning. By default a few are tried on the data.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Convert a Keras, SavedModel, .pb, ONNX or float TFLite model to int8 .tflite, or to .onnx."""
    from ..convert.conversion import convert_model
    from ..convert.quantization.tuning_plan import Tuning

    result = convert_model(
        model,
        output,
        calibration,
        evaluation,
        preprocessing,
        labels,
        task=task,
        input_shape=input_shape_of(input_shape),
        input_value={name: _numbers(text) for name, text in _named(input_value, "--input-value").items()},
        state=_named(state, "--state"),
        keep_float=keep_float,
        activations=activations,
        samples=samples,
        tuning=Tuning(epochs, learning_rate, prune) if qat or prune else None,
        keep_poor=keep_poor,
    )
    report(asdict(result), as_json, lambda: _show(result))


def _named(texts: list[str] | None, option: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or []:
        name, _, value = (part.strip() for part in text.rpartition("="))
        if not name or not value:
            raise typer.BadParameter(
                f"{text!r} does not start with an input's name and =.", param_hint=option
            )
        if pairs.setdefault(name, value) != value:
            raise typer.BadParameter(f"{name!r} is given twice.", param_hint=option)
    return pairs


def input_shape_of(texts: list[str] | None) -> list[int] | dict[str, list[int]] | None:
    if texts and len(texts) == 1 and "=" not in texts[0]:
        return _sizes(texts[0])
    return {name: _sizes(text) for name, text in _named(texts, "--input-shape").items()} or None


def _numbers(text: str) -> list[float]:
    words = text.lower().replace("true", "1").replace("false", "0").strip("[]() ").split(",")
    try:
        return [float(word) for word in words]
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a number, or a list of them.", param_hint="--input-value"
        ) from None


def _sizes(text: str) -> list[int]:
    words = re.split(r"[xX×,\s]+", text.strip("[]() "))
    if not all(re.fullmatch(r"[1-9][0-9]{0,6}", word) for word in words):
        raise typer.BadParameter(f"{text!r} is not a shape such as 96x96x3.", param_hint="--input-shape")
    return [int(word) for word in words]


def _show(result: "ConversionReport") -> None:
    from ..common.accuracy import show_interval
    from ..tasks.outputs import FIGURES, show_figure

    if result.layers:
        worst = min(result.layers, key=lambda layer: layer.own_db)
        rows = [
            (
                *(layer.name, layer.kind, layer.type, f"{layer.low:.3g} to {layer.high:.3g}"),
                *(f"{layer.own_db:.1f}", f"{layer.total_db:.1f}", "loses most" * (layer is worst)),
            )
            for layer in result.layers
        ]
        title = "Signal over error in dB: at the output with one layer rounded, and so far"
        print_table(["layer", "operator", "type", ">range", ">output", ">so far", ""], rows, title)
    print(f"Wrote {result.output}: {result.types}, {result.bytes:,} bytes.")
    for role, edges in (("input", result.inputs), ("output", result.outputs)):
        for edge in edges:
            scale = f", scale {edge.scale:.6g}, zero point {edge.zero_point}" if edge.scale else ""
            print(f"  {role} {edge.name}: {edge.type}{list(edge.shape)}{scale}")
    compared = f"{result.evaluation_samples:,} samples" if result.evaluation_samples else "a spot check"
    facts = {
        "operators": ", ".join(result.operators) or None,
        "imported or exported model against its source": _formatted(
            "differs by {:.1e}", result.source_difference
        ),
        f"int8 against float, {compared}": _formatted("signal {:.1f} dB over error", result.signal_db),
        f"same class as float, {compared}": _formatted("{:.1%}", result.agreement),
    }
    for role, metrics, interval in (
        ("float", result.float_metrics, result.float_accuracy_interval),
        ("int8", result.int8_metrics, result.int8_accuracy_interval),
    ):
        for key, value in metrics.items():
            title = FIGURES[key] if FIGURES[key].isupper() else FIGURES[key][0].lower() + FIGURES[key][1:]
            doubt = f" {show_interval(interval)}" if interval and key == "accuracy" else ""
            facts[f"{role} {title}, {result.evaluation_samples:,} samples"] = show_figure(key, value) + doubt
    for name, value in facts.items():
        if value is not None:
            print(f"  {name}: {value}")


def _formatted(template: str, value: float | None) -> str | None:
    return None if value is None else template.format(value)
