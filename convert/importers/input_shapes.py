"""The sizes that a model leaves open, and the user states."""

from collections.abc import Iterable, Mapping, Sequence

from ...common.errors import EdgesmithError

Declared = Sequence[int | None] | None  # None for an open size, or an open rank
InputShape = Sequence[int] | Mapping[str, Sequence[int]]  # of the first input, or by name


def static_shapes(declared: Mapping[str, Declared], stated: InputShape | None) -> list[tuple[int, ...]]:
    """Each input's shape, with an open batch as 1 and other open sizes as stated."""
    if not isinstance(stated, Mapping):
        stated = {} if stated is None else dict(zip(declared, [stated], strict=False))
    require_names("--input-shape", stated, declared, "input")
    still_open = {
        name: sizes
        for name, sizes in declared.items()
        if name not in stated and (sizes is None or None in sizes[1:])
    }
    if still_open:
        shown = " and ".join(f"{name!r} has shape {_shown(sizes)}" for name, sizes in still_open.items())
        options = " ".join(
            f"--input-shape {f'{name}=' if len(declared) > 1 else ''}{_pattern(sizes)}"
            for name, sizes in still_open.items()
        )
        raise EdgesmithError(
            f"The input {shown}, and memory is planned ahead.",
            f"Give a number for each N: edgesmith convert {options}",
        )
    return [_settled(name, sizes, stated.get(name)) for name, sizes in declared.items()]


def require_names(option: str, stated: Iterable[str], known: Iterable[str], role: str) -> None:
    names = list(known)
    for name in stated:
        if name not in names:
            raise EdgesmithError(
                f"{option} names the {role} {name!r}, which the model does not have.",
                f"Choose from: {', '.join(names)}.",
            )


def _settled(name: str, declared: Declared, stated: Sequence[int] | None) -> tuple[int, ...]:
    if stated is None:
        return tuple(size or 1 for size in declared or ())
    shape = tuple(stated) if declared is not None and len(stated) == len(declared) else (1, *stated)
    pairs = zip(declared or shape, shape, strict=False)
    if len(shape) != len(declared or shape) or any(size not in (None, given) for size, given in pairs):
        raise EdgesmithError(
            f"The input {name!r} has shape {_shown(declared)}, "
            f"which --input-shape {list(stated)} does not fit.",
            f"Only open sizes can be chosen. Give them in the model's own order: {_pattern(declared)}",
        )
    return shape


def _shown(declared: Declared) -> str:
    return "unknown" if declared is None else f"[{', '.join(str(size or '?') for size in declared)}]"


def _pattern(declared: Declared) -> str:
    if declared is None:
        return "NxNxN"
    return "x".join(str(size or ("N" if axis else 1)) for axis, size in enumerate(declared))
