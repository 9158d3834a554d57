"""Time and memory, layer by layer."""
