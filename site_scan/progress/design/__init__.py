"""The design, from IFC files."""
