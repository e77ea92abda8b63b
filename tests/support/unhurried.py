"""Live streams whose results do not depend on how busy the machine is."""

import pytest

from evseg.inference.live import loop, sources


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """Nothing grows stale, and no source is given up on."""
    monkeypatch.setattr(loop, "_STALE_S", 1e6)
    monkeypatch.setattr(sources, "_PATIENCE_US", 10**12)
