"""Files for NXP's eIQ examples: headers for its runtime, and the glue that puts compiled C in its place."""
