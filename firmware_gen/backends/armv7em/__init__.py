"""The back end for Thumb-2 with the DSP extension: the Cortex-M4, M7 and M33."""
