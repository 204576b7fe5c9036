import logging
import subprocess
import sys

from flagpost_stream.cli.logs import MAX_DISTINCT_MESSAGES, REPEAT_INTERVAL_SECONDS, RateLimitFilter

FAILING_PROGRAM = """
import logging
from flagpost_stream.cli.logs import start_logging
from flagpost_stream.settings import Settings
start_logging(Settings(log_level="WARNING"))
logging.getLogger("flagpost_stream.test").info("below the level")
raise ValueError("the text of a post")
"""


def build_warning(message, created=0):
    fields = {"name": "flagpost_stream.test", "levelno": logging.WARNING, "msg": message, "created": created}
    return logging.makeLogRecord(fields)


def test_distinct_warnings_pass_up_to_limit_and_others_are_counted():
    rate_limit = RateLimitFilter()
    messages = ["first", "first", *map(str, range(MAX_DISTINCT_MESSAGES))]
    passed_messages = [message for message in messages if rate_limit.filter(build_warning(message))]
    assert passed_messages == messages[1:-1]
    assert rate_limit.filter(record := build_warning("first", REPEAT_INTERVAL_SECONDS))
    assert record.suppressed_count == 2


def test_uncaught_error_is_one_utc_line_without_its_message():
    result = subprocess.run([sys.executable, "-c", FAILING_PROGRAM], capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert "Z ERROR stopped by an unexpected error: ValueError at" in line
    assert "text of a post" not in line
    assert result.returncode == 1
