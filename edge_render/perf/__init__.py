"""Learning run times from few measurements, and choosing settings with them."""
