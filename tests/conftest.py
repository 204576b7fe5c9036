import os
import signal

import pytest

# A shell's background job ignores SIGINT, and every subprocess of the tests would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def require():
    """A function that skips the test if `missing_tools` is not empty. In CI it fails the test."""

    def check_tools(missing_tools):
        if missing_tools:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {' and '.join(missing_tools)}")

    return check_tools
