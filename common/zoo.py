"""Lookup of `zoo:NAME`, the trained models that ship in the package."""

from pathlib import Path

from .errors import EdgesmithError

ZOO = Path(__file__).parents[1] / "models" / "zoo"
PREFIX = "zoo:"


def resolve_model(model: str | Path, suffix: str = ".tflite", or_tflite: bool = False) -> Path:
    """The file behind a MODEL argument; `suffix` picks the form of a shipped model."""
    text = str(model)
    if not text.startswith(PREFIX):
        if not Path(model).exists():
            raise EdgesmithError(f"There is no model at {model}.", "Check the path.")
        return Path(model)
    forms = [".tflite", suffix] if or_tflite else [suffix]  # the later form wins
    shipped = {path.stem: path for form in forms for path in sorted(ZOO.glob(f"*{form}"))}
    name = text.removeprefix(PREFIX)
    if name not in shipped:
        choices = ", ".join(PREFIX + known for known in shipped)
        in_other_form = name in {path.stem for path in ZOO.iterdir()}
        cause = (
            f"{text} is not shipped as {suffix}." if in_other_form else f"No shipped model is called {text}."
        )
        raise EdgesmithError(cause, f"Give a path, or one of: {choices}.")
    return shipped[name]
