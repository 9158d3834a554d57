"""`adapt`: a model fitted to a budget and to new classes, timed on the virtual board."""
