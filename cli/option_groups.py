"""Lets several commands share a set of options that make one value."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args


@dataclass(frozen=True)
class Group:
    """`Annotated[T, Group(make)]` stands for the options that `make` takes, and receives its result."""

    make: Callable[..., Any]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each group's options in the group's place. It goes under `@app.command()`."""
    makers, spread = {}, []
    for name, parameter in inspect.signature(command).parameters.items():
        match get_args(parameter.annotation):
            case (_, Group(make)):
                makers[name] = make
                spread += inspect.signature(make).parameters.values()
            case _:
                spread.append(parameter)

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        for name, make in makers.items():
            given[name] = make(**{option: given.pop(option) for option in inspect.signature(make).parameters})
        command(**given)

    named = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in spread]
    vars(gathered)["__signature__"] = inspect.Signature(named)
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in named}
    return gathered
