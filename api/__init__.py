"""Take a trained network to an NXP i.MX RT1060: each command as a function, with its result type.

`__init__.pyi` lists the names. Each is imported when it is first used, so importing this is quick.
"""

from typing import Any

import lazy_loader

_EXTRAS = {"models": "train", "site_scan": "scan", "edge_render": "render"}

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    try:
        return _load(name)
    except ImportError as error:
        from .common.errors import needs_extra  # pyright: ignore[reportMissingImports]  (installed beside it)

        with needs_extra(_extra_behind(error)):
            raise


def _extra_behind(error: ImportError) -> str:
    """The extra of the first stage through which the failed import went."""
    import traceback

    modules = (frame.f_globals["__name__"].split(".") for frame, _ in traceback.walk_tb(error.__traceback__))
    stages = [parts[1] for parts in modules if parts[0] == __name__ and len(parts) > 1]
    return _EXTRAS.get(stages[0], "convert") if stages else "convert"
