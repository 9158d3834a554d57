"""The bootable image: the linker script, and the build that joins a model to the start-up code."""
