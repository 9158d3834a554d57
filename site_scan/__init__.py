"""Construction-site scans: scenes, segmentation and progress reports."""
