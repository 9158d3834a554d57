"""The edgesmith command. It parses options and prints results; the work is done elsewhere."""
