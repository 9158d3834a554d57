"""Compare a scan with its design and schedule. Start at `tracking.check_progress`."""
