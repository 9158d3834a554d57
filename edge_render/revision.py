"""Which renderer a frame time belongs to."""

# Raise this with any change that makes frames faster or slower. Files that state none are from revision 1.
RENDERER_REVISION = 2
