"""Simulated sites, for the example, the tests and the benchmark."""
