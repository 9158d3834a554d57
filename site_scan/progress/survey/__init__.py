"""What the surveyor brings: scans, stations and transforms."""
