"""How a user's file becomes a model's input, and what its outputs mean: NumPy, C and metric side by side."""
