"""Masks from boxes, clicks and brush strokes."""
