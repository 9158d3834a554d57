"""Changes what a trained model is: fewer channels, a smaller picture, other classes."""
