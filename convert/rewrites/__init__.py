"""Changes to a float graph that keep its meaning and suit it to int8 on tflite-micro."""
