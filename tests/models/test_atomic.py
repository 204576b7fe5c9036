import os
from pathlib import Path

import pytest

from flagpost.atomic import replace_atomically


def test_failure_keeps_the_old_content_and_leaves_no_temporary_file(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_target_of_a_symbolic_link_is_replaced_and_keeps_its_mode(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with replace_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := Path(tmp_path, "pipe"))
    with replace_atomically(path) as destination:
        assert destination == path
    assert path.is_fifo()
