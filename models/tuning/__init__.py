"""Search for accuracy and latency together: see `search.tune`."""
