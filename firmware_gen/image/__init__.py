"""The bootable image: start-up code, linker script, boot header and the build that joins them."""
