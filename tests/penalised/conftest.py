import pytest

from whichmodel.families.regression.penalised import design


@pytest.fixture(params=["dense", "sparse"])
def coupling_storage(request, monkeypatch):
    """Run a test with each storage. These problems are too small to be sparse by default."""
    if request.param == "sparse":
        monkeypatch.setattr(design, "_MIN_SPARSE_SIZE", 0)
        monkeypatch.setattr(design, "_MAX_SPARSE_DENSITY", 100.0)
