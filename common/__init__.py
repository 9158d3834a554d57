"""What every stage shares: errors, file writes, progress, reports, data and preprocessing."""
