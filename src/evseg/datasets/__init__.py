"""Folders of recordings with a split."""
