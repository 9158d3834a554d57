"""Small networks for sound and for sensor readings."""
