"""RCN2 and RCNX, the capsule networks for pictures."""
