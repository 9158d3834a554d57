"""Getting an image onto a board: over the UART, through a debug probe, or by the probe's drive."""
