"""What code is compiled for: cores, chips and boards, each fact stated once."""
