"""Models that only their own framework can open, each with the Python that exports it.

These files are pickles or bare weights. Opening a pickle runs code from it, so they are known by name alone.
"""

from pathlib import Path

from ...common.errors import EdgesmithError

TREE_REMEDY = (
    "Trees need no network runtime, and emlearn writes them as C: "
    'emlearn.convert(model).save(file="model.h", name="model")'
)
_TORCH = 'With x one typical input, run torch.onnx.export(model.eval(), (x,), "model.onnx") and convert that.'
_SCIKIT_LEARN = (
    "For a linear model or an MLP, with x your samples, run "
    'onnx.save(skl2onnx.to_onnx(model, x[:1].astype("float32")), "model.onnx") '
    f"and convert that. {TREE_REMEDY}"
)
_CHECKPOINT = ("a PyTorch checkpoint", f"Load it where the model's class is defined. {_TORCH}")
_PICKLE = ("a pickle, as scikit-learn's models are", f"Load it in Python. {_SCIKIT_LEARN}")
_BY_SUFFIX = {
    **dict.fromkeys((".pt", ".pth", ".ckpt", ".safetensors"), _CHECKPOINT),
    **dict.fromkeys((".pkl", ".pickle", ".joblib", ".sav"), _PICKLE),
    ".skops": ("a scikit-learn model", f"Load it with skops.io.load. {_SCIKIT_LEARN}"),
    ".pt2": (
        "an exported PyTorch program",
        'Run torch.onnx.export(torch.export.load("model.pt2"), f="model.onnx", dynamo=True) '
        "and convert that.",
    ),
}


def refuse_foreign_file(path: Path) -> None:
    if found := _BY_SUFFIX.get(path.suffix.lower()):
        raise EdgesmithError(f"{path} is {found[0]}, which only its own framework can open.", found[1])


def refuse_foreign_object(model: object) -> None:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if not packages & {"keras", "tf_keras"}:
        remedy = _TORCH if "torch" in packages else _SCIKIT_LEARN if "sklearn" in packages else None
        raise EdgesmithError(
            f"A {type(model).__name__} is neither a path nor a Keras model.",
            remedy or "Save it as .onnx, .tflite or a SavedModel, and give that path.",
        )
