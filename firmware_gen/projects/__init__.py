"""A compiled model as what other build systems take: an Arduino library, or a Zephyr module."""
