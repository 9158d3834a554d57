"""Where the scanner stood, and what it could see."""
