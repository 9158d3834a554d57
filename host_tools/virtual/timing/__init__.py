"""The virtual board's cycle counter. docs/timing.md states its rules."""
