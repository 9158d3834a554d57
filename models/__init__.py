"""RCNX and PointNet in Keras, with their training and tuning."""
