"""The firmware's program: it runs the model on a sample, prints eIQ's lines and serves the host."""
