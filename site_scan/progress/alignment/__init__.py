"""Put a scan into the design's frame."""
