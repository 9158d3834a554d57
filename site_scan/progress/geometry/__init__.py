"""Meshes, transforms and the surfaces of a scan."""
