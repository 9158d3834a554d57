"""`convert`: any model to a checked int8 .tflite, or to .onnx."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ..common.console import note, warn
from ..common.errors import EdgesmithError
from ..common.files import refuse_overwrite, write_file
from ..common.preprocessing import Preprocessing
from ..common.zoo import resolve_model
from ..models.storage import stored_calibration
from ..tasks.labels import read_labels
from ..tasks.options import TaskOptions
from ..tasks.task import Data, Task
from .accuracy import Evaluation, evaluate_models
from .describing import stated_metadata, with_learnt_task, with_task
from .detectors import with_post_process, without_post_process
from .graph.checking import check_graph
from .graph.ir import Graph
from .graph.limits import runs_in_tflm
from .graph.reader import operator_kinds, read_tflite
from .graph.writer import write_tflite
from .importers.input_shapes import InputShape
from .importers.opening import KERAS_SUFFIXES, open_source
from .importers.source import GraphSource, Source
from .quantization.calibration import Calibration
from .quantization.diagnosis import LayerError, layer_errors
from .quantization.quantizer import Activations, check_activations, quantize_graph
from .quantization.tuning_plan import Tuning
from .rewrites.pins import float_layers, has_pins
from .rewrites.pipeline import prepare_for_float
from .rewrites.state import with_state
from .samples import Samples
from .stages import (
    CALIBRATION_SAMPLES,
    calibration_samples,
    check_accuracy,
    evaluation_samples,
    float_graph,
    needs_conversion,
)
from .training.fine_tuning import fine_tune
from .training.lessons import require_trainable


@dataclass(frozen=True)
class Edge:
    """An input or an output. Its real value is scale * (integer - zero_point), unless the scale is 0."""

    name: str
    type: str
    shape: tuple[int, ...]
    scale: float
    zero_point: int


@dataclass(frozen=True)
class ConversionReport:
    output: Path
    bytes: int
    types: str  # "int8", "int16", "int8 and int16" or "float32"
    operators: list[str] = field(default_factory=list)  # what an op resolver must register
    inputs: list[Edge] = field(default_factory=list)
    outputs: list[Edge] = field(default_factory=list)
    source_difference: float | None = None  # as a share of its largest output
    calibration_samples: int = 0
    evaluation_samples: int = 0
    float_accuracy: float | None = None
    int8_accuracy: float | None = None
    float_accuracy_interval: tuple[float, float] | None = None  # 95%
    int8_accuracy_interval: tuple[float, float] | None = None
    float_metrics: dict[str, float] = field(default_factory=dict)  # the task's, as `validate` names them
    int8_metrics: dict[str, float] = field(default_factory=dict)
    signal_db: float | None = None  # of the int8 output over its error
    agreement: float | None = None  # the share of samples on which int8 and float pick the same class
    layers: list[LayerError] = field(default_factory=list)


def convert_model(
    model: Any,
    output: str | Path,
    calibration: Data | None = None,
    evaluation: Data | None = None,
    preprocessing: Preprocessing | None = None,
    labels: str | Path | Sequence[str] | None = None,
    *,
    task: TaskOptions | str | None = None,
    input_shape: InputShape | None = None,
    input_value: Mapping[str, ArrayLike] | None = None,
    state: Mapping[str, str] | None = None,
    keep_float: bool = False,
    activations: Activations = "auto",
    samples: int = CALIBRATION_SAMPLES,
    tuning: Tuning | None = None,
    keep_poor: bool = False,
) -> ConversionReport:
    """Convert `model`, a path, `zoo:NAME` or a Keras model, to the format that `output`'s suffix names.

    Data is a DATA path, an array [samples, ...], a list of such arrays (one an input) or a Dataset.
    `input_shape` is the first input's, or one for each name. `input_value` makes named inputs constants.
    `state` maps inputs to the outputs that they take from the run before.
    `activations` is "int8", "int16", or "auto": 16 bits only for the tensors that a good result needs.
    `tuning` fine-tunes on all of `calibration`, of which at most `samples` set the ranges.
    `keep_poor` writes an int8 model even if its error is as large as its output.
    """
    output = Path(output)
    check_activations(activations)
    if calibration is None and not tuning and output.suffix.lower() != ".onnx":
        calibration = stored_calibration(model)
    to_onnx = _check_request(model, output, [calibration, evaluation, labels], keep_float, tuning)
    if to_onnx and (input_value or state):
        raise EdgesmithError("--input-value and --state make a .tflite.", "Name a .tflite as the output.")
    # Before the wait for a framework, so that a wrong path is reported at once.
    for data in (calibration, evaluation):
        if isinstance(data, str | Path) and not Path(data).exists():
            raise EdgesmithError(f"There is no data at {data}.", "Check the path.")
    names = read_labels(Path(labels)) if isinstance(labels, str | Path) else labels

    needs_float = to_onnx or keep_float or tuning is not None
    source = open_source(model, input_shape, ".keras" if needs_float else ".tflite", input_value, state)
    metadata = stated_metadata(source.metadata, task, names, preprocessing)
    if to_onnx:
        return _write_onnx(source, metadata, output, calibration, evaluation)

    first_data = evaluation if calibration is None else calibration
    graph = with_task(replace(source.graph(), metadata=metadata), task, names, data=first_data)
    calibration = None if calibration is None else Task.of(graph).open(calibration, "train")
    evaluation = None if evaluation is None else Task.of(graph).open(evaluation, "test")
    if not needs_conversion(graph):
        note(f"{graph.name} is already quantized: it is checked and written with its weights as they are.")
        return _write_unquantized(
            with_learnt_task(with_state(check_graph(graph), state), calibration), output, evaluation
        )
    graph, error = float_graph(graph, source)
    graph = with_state(graph, state)
    if keep_float:
        report = _write_unquantized(
            with_learnt_task(prepare_for_float(graph), calibration), output, evaluation
        )
        return replace(report, source_difference=error)
    if calibration is None and (tuning or not has_pins(graph)):
        raise _needs_calibration(graph.name)

    if tuning:
        require_trainable(graph, "Convert without --qat and --prune.")
    chosen = None if calibration is None else calibration_samples(graph, calibration, samples)
    graph = chosen.graph if chosen else graph
    body = without_post_process(graph)
    calibrated = quantize_graph(body, chosen and replace(chosen, graph=body), activations)
    if tuning and chosen and calibration is not None:
        calibrated = fine_tune(calibrated, calibration, tuning)
    # Fine-tuning moves a model away from its float original on purpose, and takes too long to throw away.
    keep_poor |= tuning is not None
    untried = {
        "Without --activations int8, the tensors that need it get 16 bits.": activations == "int8",
        "--qat can win some back.": tuning is None,
        "--eval shows every layer.": evaluation is None,
    }
    advice = " ".join(text for text, applies in untried.items() if applies)
    finished = with_learnt_task(with_post_process(calibrated.quantized.graph, graph), calibration)
    report = _write_int8(graph, calibrated, finished, output, chosen, evaluation, keep_poor, advice)
    return replace(report, source_difference=error)


def _check_request(
    model: Any, output: Path, inputs: list[Any], keep_float: bool, tuning: Tuning | None
) -> bool:
    """Whether the output is ONNX."""
    suffix, calibration = output.suffix.lower(), inputs[0]
    if suffix not in (".tflite", ".onnx") or output.is_dir():
        raise EdgesmithError(
            f"Cannot write a model as {output}.", "Name a file that ends in .tflite or .onnx."
        )
    is_path = isinstance(model, str | Path)
    paths = [path for path in (*inputs, model) if isinstance(path, str | Path)]
    refuse_overwrite(output, paths)
    if tuning and (keep_float or suffix == ".onnx"):
        raise EdgesmithError(
            "--qat and --prune make an int8 .tflite.", "Leave out --float, and name a .tflite."
        )
    quantizes_blind = calibration is None and suffix == ".tflite" and not keep_float
    if quantizes_blind and is_path and resolve_model(model).suffix.lower() in KERAS_SUFFIXES:
        from ..models.keras_file import read_keras_file

        if not read_keras_file(Path(model)).uses_model_optimization:  # known without the wait for TensorFlow
            raise _needs_calibration(Path(model).stem)
    return suffix == ".onnx"


def _needs_calibration(name: str) -> EdgesmithError:
    return EdgesmithError(
        f"{name} is a float model, and int8 needs the ranges that real inputs produce.",
        "Give --calibration DATA, a few hundred typical inputs, or keep it in float with --float.",
    )


def _serialized(graph: Graph, output: Path) -> tuple[bytes, Graph, ConversionReport]:
    """The file's content, and the graph as it is read back from that: this is what gets measured."""
    content = write_tflite(graph)
    written = read_tflite(content, graph.name)
    inputs, outputs = (
        [Edge(x.name, x.dtype.name, x.shape, x.scale, x.zero_point) for x in edge]
        for edge in (written.inputs, written.outputs)
    )
    report = ConversionReport(output, len(content), _types(graph), operator_kinds(content), inputs, outputs)
    return content, written, report


def _types(graph: Graph) -> str:
    """Those of the layers' results. A wide model may compute a few functions in float."""
    made = {x.dtype.name for op in graph.ops for x in op.outputs if x.scale} & {"int8", "int16"}
    if float_layers(graph) and "int16" not in made:
        return "float32"
    return " and ".join(sorted(made, key=len)) or "int8"


def _write_int8(
    reference: Graph,
    calibrated: Calibration,
    finished: Graph,
    output: Path,
    chosen: Samples | None,
    evaluation: Data | None,
    keep_poor: bool,
    advice: str,
) -> ConversionReport:
    content, written, report = _serialized(finished, output)
    close, layers = check_accuracy(reference, written, calibrated, chosen, keep_poor, advice)
    if evaluation is not None:
        samples = evaluation_samples(reference, written, evaluation)
        result = evaluate_models(reference, written, samples)
        close = result.agreement or close
        layers = layers or layer_errors(calibrated.quantized, samples.draw(64))  # as the warning has them
        report = replace(_with_evaluation(report, result), layers=layers)
    write_file(output, content)
    count = len(chosen) if chosen else 0
    return replace(report, calibration_samples=count, signal_db=close.signal_db, agreement=close.same_class)


def _write_unquantized(graph: Graph, output: Path, evaluation: Data | None) -> ConversionReport:
    """Write a graph with the types that it has."""
    content, written, report = _serialized(graph, output)
    if lacking := [f"{op.name!r} ({op.kind})" for op in graph.ops if not runs_in_tflm(op)]:
        warn(f"`compile` takes {', '.join(lacking[:8])}, but tflite-micro does not. It runs the int8 form.")
    report = _with_accuracy(report, written, evaluation)
    write_file(output, content)
    return report


def _write_onnx(
    source: Source,
    metadata: dict[str, bytes],
    output: Path,
    calibration: Data | None,
    evaluation: Data | None,
) -> ConversionReport:
    from .onnx_export import export_onnx

    if calibration is not None:
        note("An .onnx output keeps its source's types, so --calibration is not used.")
    content, error = export_onnx(source, metadata)
    types = _types(source.graph()) if isinstance(source, GraphSource) else "float32"
    report = ConversionReport(output, len(content), types, source_difference=error)
    if evaluation is not None:
        report = _with_accuracy(
            report, with_task(replace(source.graph(), metadata=metadata), data=evaluation), evaluation
        )
    write_file(output, content)
    return report


def _with_accuracy(report: ConversionReport, graph: Graph, evaluation: Data | None) -> ConversionReport:
    if evaluation is None:
        return report
    models = (graph, None) if _types(graph) == "float32" else (None, graph)
    return _with_evaluation(report, evaluate_models(*models, evaluation_samples(graph, graph, evaluation)))


def _with_evaluation(report: ConversionReport, result: Evaluation) -> ConversionReport:
    return replace(
        report,
        evaluation_samples=result.samples,
        float_accuracy=result.float_accuracy,
        int8_accuracy=result.int8_accuracy,
        float_accuracy_interval=result.intervals.get("float"),
        int8_accuracy_interval=result.intervals.get("int8"),
        float_metrics=result.float_metrics,
        int8_metrics=result.int8_metrics,
    )
