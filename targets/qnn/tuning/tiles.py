"""The tiles that HTP computes on. A tile takes as long when it is part empty."""

ROWS = 8
"""The height of a tile. HTP folds the rows of a matrix into this many, if they divide."""
CHANNELS = 32
"""The depth of a tile."""
