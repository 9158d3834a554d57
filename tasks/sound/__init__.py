"""Recordings, the front ends that turn them into features, and the events that a model hears."""
