"""The whole path, on a small shipped model that tells four shapes apart."""

from pathlib import Path

SAMPLES = Path(__file__).with_name("samples")  # one folder a class
