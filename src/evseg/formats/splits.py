"""The names of a dataset's splits."""

SPLITS = ("train", "val", "test", "unknown")
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def split_named(folder: str) -> str | None:
    """The split that a folder of this name holds."""
    name = _SPELLINGS.get(folder.lower(), folder.lower())
    return name if name in SPLITS else None
