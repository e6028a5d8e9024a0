import pytest

from bridge.errors import InputError
from trainers.config import load_config


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads text or bytes as run.yaml, under flags."""
    monkeypatch.chdir(tmp_path)

    def load(content, **flags):
        (tmp_path / "run.yaml").write_bytes(content.encode() if type(content) is str else content)
        return load_config("run.yaml", flags)

    return load


@pytest.fixture
def refusal(load):
    def refusal(content, **flags):
        with pytest.raises(InputError) as caught:
            load(content, **flags)
        return str(caught.value)

    return refusal
