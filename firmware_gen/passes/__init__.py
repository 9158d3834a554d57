"""Graph rewrites that remove work without changing a bit."""
