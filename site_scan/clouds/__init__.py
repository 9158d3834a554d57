"""Point-cloud files. `files` is the way in; the other modules each know one format."""
