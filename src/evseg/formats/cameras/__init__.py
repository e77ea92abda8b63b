"""The files that cameras and their makers' programs write."""
