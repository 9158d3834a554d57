"""Tools that talk to a real or virtual board."""
