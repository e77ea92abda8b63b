"""What an instance model's own channels mean. They follow the classes in every time slice.

Each pixel points at its object's centre and adds two free coordinates, which separate objects that share a
centre. A pixel's affinity to an object is exp(-sharpness × squared distance) in those four dimensions.
The idea is that of spatial embeddings (Neven et al., 2019), with one centre for all slices of a window.
"""

CHANNELS = 6
EMBEDDING = slice(0, 4)
"""Offsets in x and y, then the free coordinates."""
LOG_SHARPNESS = 4
SEED = 5
"""The logit of a pixel's affinity to its own object."""

UNIT = 24.0
"""Pixels in one unit of the embedding."""
