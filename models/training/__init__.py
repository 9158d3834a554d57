"""The one training loop: see `loop.fit`."""
