import contextlib

import psutil
import pytest

from tests.support.processes import running_in


@pytest.fixture(autouse=True)
def end_what_the_test_left(tmp_path):
    yield
    for process in running_in(tmp_path):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
