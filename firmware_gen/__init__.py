"""The ahead-of-time compiler, eIQ headers and boot images."""
