"""One module for each family of volume files. `volume_files.py` chooses among them."""
