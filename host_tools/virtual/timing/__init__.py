"""The virtual board's cycle counter. docs/virtual-board.md states its rules."""
