"""Choices that the command line offers. This module is light enough for it to import."""

from enum import StrEnum


class Api(StrEnum):
    gl = "gl"
    es = "es"
