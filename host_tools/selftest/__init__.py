"""`edgesmith selftest`: what a real board does, beside what the virtual one expects."""
