"""A class for every point of a scan, and the training of models that give one."""
