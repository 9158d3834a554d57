"""Results from a board's text output, live or from a saved log."""
