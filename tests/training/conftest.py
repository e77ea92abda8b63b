import pytest


@pytest.fixture(autouse=True)
def without_export(monkeypatch):
    """It would take longer than most of these runs. Runs that a whole module shares still export."""
    monkeypatch.setattr("evseg.training.run_folder.RunFolder.export", lambda *_: None)
