"""Labelled synthetic construction sites."""
