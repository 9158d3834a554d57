"""Model import, quantization and export."""
