"""The ways to learn. This module is light enough for the command line to import."""

from enum import StrEnum


class Model(StrEnum):
    blend = "blend"
    mlp = "mlp"


class Loss(StrEnum):
    relative = "relative"
    absolute = "absolute"
    dual = "dual"


class Strategy(StrEnum):
    pool = "pool"
    search = "search"
    passive = "passive"
