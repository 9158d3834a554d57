"""Volume rendering, and prediction of what a frame costs."""
