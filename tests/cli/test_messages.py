"""What the library says reaches a terminal as text, in the words of the command line."""

import logging
import re
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import click
import pytest

from dspherelets.cli.main import main
from dspherelets.cli.messages import harmless, show_messages, worded


def test_no_character_is_left_to_command_a_terminal():
    shown = harmless("".join(map(chr, range(0x10000))))
    assert not {unicodedata.category(sign) for sign in shown} & {"Cc", "Cs", "Zl", "Zp"}
    assert not {unicodedata.bidirectional(sign) for sign in shown} & {"RLO", "LRO", "RLI", "RLE"}
    assert harmless(plain := r"C:\data 水温 °C عمق") == plain


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Raise `max_depth`.", "Raise --max-depth."),
        ("max_depth is 30 but max_depth was 3", "--max-depth is 30 but max_depth was 3"),
        ("Pass `overwrite=True` or `points=False`.", "Pass --overwrite or --no-points."),
        ('Pass `missing="drop"`.', "Pass --missing drop."),
        ("Pass `variables=['a', 'b c']`.", "Pass --variables 'a,b c'."),
        ("Pass `variables=['$(id)']`.", "Pass --variables '$(id)'."),
        ("Pass `pieces=K`.", "Pass --pieces K."),
        ("survey done by `fit`, `standardize=False`", "survey done by `fit`, --no-standardize"),
    ],
)
def test_keywords_become_flags(message, shown):
    with click.Context(main):
        assert worded(message) == shown


@pytest.mark.parametrize("terminal", [False, True])
def test_the_log_is_worded_from_any_thread_and_timed_in_a_file(terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    warn = logging.getLogger("dspherelets.any").warning
    with click.Context(main), show_messages(), ThreadPoolExecutor() as pool:
        pool.submit(warn, "Name %s in `variables`.", "[red]a\x1b]0;b\x07").result()
    line = re.escape(r"Note: Name [red]a\x1b]0;b\x07 in --variables.")
    time = "" if terminal else r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d "
    assert re.fullmatch(f"{time}{line}\n", capsys.readouterr().err)
