"""The splits of a dataset, and the names that people give their folders."""

import re
from collections.abc import Sequence

SPLITS = ("train", "val", "test", "unknown")
_SPELLINGS = {
    **{split: split for split in SPLITS},
    **dict.fromkeys(("training", "trainval"), "train"),
    **dict.fromkeys(("valid", "validation"), "val"),
    **dict.fromkeys(("testing", "tests", "eval", "evaluation", "holdout", "heldout"), "test"),
}
_FILLER = re.compile("(data|sets?|splits?|scenes?|sequences?|seqs?|recordings?|events?|files?)+$")


def split_named(folder: str) -> str | None:
    """The split whose name this is, such as Validation."""
    return _SPELLINGS.get(folder.lower())


def split_of(folders: Sequence[str], loosely: bool = False) -> str | None:
    """The split of what lies in these nested folders, such as day1/test or test_set.

    Taken `loosely`, a name such as kitchen_test counts too. In doubt, data is kept out of training.
    """
    found = [split_named("".join(_words(folder))) for folder in folders]
    if loosely and not any(found):
        found = [split_named(word) for folder in folders for word in _words(folder) if word != "unknown"]
    return min(filter(None, found), key=lambda split: split == "train", default=None)


def _words(name: str) -> list[str]:
    """Without numbers, and words such as "set" that any split's name may have."""
    return [_FILLER.sub("", word.lower()) for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
