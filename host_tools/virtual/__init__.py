"""A virtual i.MX RT1060 that boots the image that would be flashed."""
