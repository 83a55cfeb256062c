"""When a progress bar shows."""

import sys

import pytest

from fastlr import _progress


def shown(progress, capsys):
    with _progress.progress_bar(progress, unit="rows", total=7) as advance:
        advance(7)
    return "rows" in capsys.readouterr().err


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize("progress", [True, False, None])
def test_a_long_run_shows_a_bar_on_request_or_on_a_terminal(
    progress, terminal, capsys, monkeypatch
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(_progress, "_PATIENCE", 0)
    assert shown(progress, capsys) == (terminal if progress is None else progress)


def test_a_short_run_shows_none(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(_progress, "_PATIENCE", 1e6)
    assert not shown(None, capsys)


def test_bars_are_off_without_tqdm(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    assert not shown(True, capsys)


def test_progress_must_be_a_flag(capsys):
    with pytest.raises(TypeError, match="progress must be True, False or None"):
        shown("yes", capsys)
