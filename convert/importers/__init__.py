"""Every kind of model file, as a float graph."""
