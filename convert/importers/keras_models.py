"""Keras 3 and Keras 2 models, from a file or in memory."""

import importlib
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...common.quiet import quietly
from ...models.keras_file import KerasFile, read_keras_file
from ...models.storage import read_metadata
from .input_shapes import InputShape, static_shapes
from .keras_recurrent import RecurrentLayers, changed
from .model_optimization import import_keras_2, import_model_optimization
from .source import refusing, require_finite
from .tensorflow_source import Input, TensorFlowSource

_SHARED_ACTIVATIONS = re.compile(
    r"(relu6?|leaky_relu|[gs]?elu|silu|swish|sigmoid|tanh|(?:log_)?softmax|softplus|softsign)(?:_v2)?"
)
_CUSTOM_REMEDY = (
    'Where that class is defined, run model(x); model.export("model") with x one typical batch, and convert '
    "the folder that it writes. Or pass the model itself to edgesmith.convert_model."
)
_WRAP_REMEDY = (
    "Wrap it, with your input's shape: x = keras.Input((96, 96, 3)); model = keras.Model(x, model(x))"
)


def open_keras_file(path: Path, input_shape: InputShape | None) -> TensorFlowSource:
    file = read_keras_file(path)
    with progress(f"Loading {path.name}"), quietly("convert"), refusing(f"Keras cannot load {path}"):
        model = _load_keras_2(file) if file.is_keras_2 else _load_keras_3(file)
    source = open_keras_model(model, input_shape, path.stem)
    if not file.is_keras_2 and path.suffix == ".keras":
        source.metadata = read_metadata(path)
    return source


def open_keras_model(model: Any, input_shape: InputShape | None, name: str | None = None) -> TensorFlowSource:
    name = name or str(model.name)
    with quietly("convert"), refusing(f"{name} has no known inputs", _WRAP_REMEDY):
        import tensorflow as tf

        model = _without_training_wrappers(_with_known_inputs(model, input_shape))
        tensors = list(model.inputs)
        layers = list(model._flatten_layers())
        for layer in reversed(layers):  # a model lists its layers' weights too, and comes before them
            for weight in layer.weights if not hasattr(layer, "layers") else ():
                require_finite(layer.name, weight.numpy())
    structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))

    def function(*values: Any) -> list[Any]:
        if isinstance(structure, dict):
            by_tensor = {id(tensor): value for tensor, value in zip(tensors, values, strict=True)}
            arguments = {key: by_tensor[id(tensor)] for key, tensor in structure.items()}
        else:
            arguments = values[0] if len(values) == 1 else list(values)
        with _in_single_precision(layers):
            return [_as_single(output) for output in tf.nest.flatten(model(arguments, training=False))]

    inputs = [Input(x.name.partition(":")[0], tuple(x.shape), _type_name(x)) for x in tensors]
    names = getattr(model, "output_names", None) or [model.layers[-1].name]
    if len(set(names)) != len(model.outputs):
        names = [f"output_{index}" for index in range(len(model.outputs))]
    return TensorFlowSource(name, function, inputs, names, input_shape, RecurrentLayers(layers))


def _with_known_inputs(model: Any, stated: InputShape | None) -> Any:
    """A subclassed model has no inputs of its own. It is given one of the shape that it was built for."""
    if getattr(model, "inputs", None):
        return model
    built_for = (model.get_build_config() or {}).get("input_shape")
    if built_for is None and stated is None:
        raise ValueError("it is subclassed, and has not been called on a single array")
    is_keras_2 = any(kind.__module__.startswith("tf_keras") for kind in type(model).__mro__)
    keras = import_keras_2() if is_keras_2 else importlib.import_module("keras")
    (shape,) = static_shapes({"input": built_for and (None, *built_for[1:])}, stated)
    x = keras.Input(shape[1:], name="input")
    return keras.Model(x, model(x), name=model.name)


def _without_training_wrappers(model: Any) -> Any:
    """These wrappers assign weights as they run. Those of quantization hold ranges, and stay."""
    kinds = {type(layer).__name__ for layer in model._flatten_layers()}
    if "PruneLowMagnitude" in kinds:
        for layer in model._flatten_layers():
            if type(layer).__name__ == "PruneLowMagnitude":
                layer.pruning_obj.weight_mask_op()
        model = import_model_optimization().sparsity.keras.strip_pruning(model)
    if "ClusterWeights" in kinds:
        model = import_model_optimization().clustering.keras.strip_clustering(model)
    return model


def _type_name(tensor: Any) -> str:
    import tensorflow as tf

    dtype = tf.as_dtype(tensor.dtype)
    return "float32" if dtype.is_floating else dtype.name


def _as_single(output: Any) -> Any:
    import tensorflow as tf

    return tf.cast(output, tf.float32) if output.dtype.is_floating else output


@contextmanager
def _in_single_precision(layers: list[Any]) -> Iterator[None]:
    import tensorflow as tf

    with ExitStack() as stack:
        for layer in (layer for layer in layers if layer.dtype_policy.name.startswith("mixed")):
            policy = type(layer.dtype_policy)("float32")
            # Keras 2 keeps a copy of the type.
            stack.enter_context(changed(layer, _dtype_policy=policy, _compute_dtype_object=tf.float32))
        yield


def _load_keras_3(file: KerasFile) -> Any:
    import keras

    for module in ("...models.layers", "...models.pointnet.layers"):  # they register their layers
        importlib.import_module(module, __package__)
    if keras.backend.backend() != "tensorflow":
        raise EdgesmithError(
            f"Keras is set to its {keras.backend.backend()} backend.", "Run with KERAS_BACKEND=tensorflow."
        )
    with (
        keras.saving.custom_object_scope(_tensorflow_activations(file, keras)),
        _naming_custom_layers(file, keras),
    ):
        return keras.saving.load_model(file.path, compile=False, safe_mode=True)


def _tensorflow_activations(file: KerasFile, keras: Any) -> dict[str, Any]:
    """Keras 3 saves `activation=tf.nn.relu`, and cannot load it. Its own functions mean the same."""
    return {
        found[0]: getattr(keras.activations, found[1])
        for _, node in file.objects()
        if node["class_name"] == "function" and str(node.get("module")).startswith("tensorflow.")
        if (found := _SHARED_ACTIVATIONS.fullmatch(str(node.get("config"))))
    }


def _load_keras_2(file: KerasFile) -> Any:
    tf_keras = import_keras_2()
    with ExitStack() as scopes:
        if file.uses_model_optimization:
            tools = import_model_optimization()
            scopes.enter_context(tools.quantization.keras.quantize_scope())
            scopes.enter_context(tools.sparsity.keras.prune_scope())
            scopes.enter_context(tools.clustering.keras.cluster_scope())
        scopes.enter_context(_naming_custom_layers(file, tf_keras))
        return tf_keras.models.load_model(file.path, compile=False, safe_mode=True)


@contextmanager
def _naming_custom_layers(file: KerasFile, keras: Any) -> Iterator[None]:
    """Keras would import the module that a file names, so foreign ones are refused before it tries."""

    def refusal(layer: str, kind: str) -> EdgesmithError:
        return EdgesmithError(
            f"Layer {layer!r} of {file.path.name} uses the custom class or function {kind!r}, "
            "whose code is not in the file.",
            _CUSTOM_REMEDY,
        )

    unknown = []
    for layer, node in file.objects():
        is_function = node["class_name"] == "function"
        kind = str(node.get("config") if is_function else node["class_name"])
        known_as = kind if is_function else str(node.get("registered_name") or kind)
        registered = keras.utils.get_registered_object(known_as)
        module = str(node.get("module") or "keras")
        if is_function:  # Keras has functions that fetch files, and builtins has eval
            is_own = _is_activation(module, kind, keras)
        else:
            is_own = module.partition(".")[0] in ("keras", "tf_keras", "tensorflow_model_optimization")
        if not (is_own or registered):
            raise refusal(layer, kind)
        if not registered and not hasattr(keras.layers, str(kind)):
            unknown.append((layer, str(kind)))
    try:
        yield
    except (ValueError, TypeError) as error:
        for layer, kind in reversed(unknown):
            if any(
                f"{lead} '{kind}'" in str(error) for lead in ("layer:", "locate class", "locate function")
            ):
                raise refusal(layer, kind) from error
        raise


def _is_activation(module: str, name: str, keras: Any) -> bool:
    if re.fullmatch(r"keras(\.src)?\.ops(\.\w+)?", module):
        return name in vars(getattr(keras, "ops", keras.activations))
    is_home = re.fullmatch(r"builtins|(tf_)?keras(\.src)?\.activations(\.activations)?", module)
    return bool(is_home) and not name.startswith("_") and name in vars(keras.activations)
