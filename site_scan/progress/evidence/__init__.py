"""From points and rays to a verdict on each element."""
