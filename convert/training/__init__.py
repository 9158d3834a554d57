"""Training of a graph itself, so that a model from any framework can be tuned. It needs TensorFlow."""
