import pytest

from tests.git.support import Repo


@pytest.fixture
def repo(tmp_path, home):
    return Repo(tmp_path / "repo", home)
