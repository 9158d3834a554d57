"""Facts about the chip and its boards, each stated once."""
