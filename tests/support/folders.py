"""What is in a folder."""

from evseg.core.runtime.manifest import MANIFEST


def names(folder):
    """All but the manifest, so hidden leftovers show."""
    return sorted(entry.name for entry in folder.iterdir() if entry.name != MANIFEST)


def contents(folder):
    """Every file's bytes, and None for every folder, by relative name."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }
