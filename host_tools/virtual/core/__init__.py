"""A timed Cortex-M7 with its memory, exceptions and system registers, and no peripheral of any chip."""
