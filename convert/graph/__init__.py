"""The graph, its .tflite form, and the bit-exact meaning of each operator."""
