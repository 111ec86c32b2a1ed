"""Every public name is in the manual's reference, with numpydoc and an example.

The examples themselves run as doctests.
"""

import doctest
import inspect
import re
from pathlib import Path

import click
import pytest
from numpydoc.docscrape import NumpyDocString

import dspherelets
from dspherelets.cli.main import main


def public(name, value):
    if not inspect.ismodule(value):
        yield name, value
    if inspect.ismodule(value) or inspect.isclass(value):
        for key in (key for key in dir(value) if not key.startswith("_")):
            member = getattr(value, key, None)
            member = getattr(member, "fget", None) or getattr(member, "func", member)
            home = value.__name__ if inspect.ismodule(value) else "dspherelets"
            if callable(member) and (getattr(member, "__module__", None) or "").startswith(home):
                yield from public(f"{name}.{key}", member)


MEMBERS = dict(
    pair for name in dir(dspherelets) for pair in public(name, getattr(dspherelets, name))
)
CALLED = [name for name in MEMBERS if not name.endswith("Error")]


@pytest.mark.parametrize("name", CALLED)
def test_a_public_member_has_a_summary_and_an_example(name):
    sections = NumpyDocString(inspect.getdoc(MEMBERS[name]) or "")
    assert sections["Summary"]
    examples = doctest.DocTestParser().get_examples("\n".join(sections["Examples"]))
    assert [example for example in examples if not example.options.get(doctest.SKIP)]


# Methods take the keywords that their class explains once, and Model is never called.
@pytest.mark.parametrize("name", [name for name in CALLED if "." not in name and name != "Model"])
def test_the_parameters_described_are_those_of_the_signature(name):
    sections = NumpyDocString(inspect.getdoc(MEMBERS[name]))
    entries = [*sections["Parameters"], *sections["Other Parameters"]]
    described = {word for entry in entries for word in re.findall(r"\w+", entry.name)}
    assert described == set(inspect.signature(MEMBERS[name]).parameters)


def test_the_python_reference_lists_every_name():
    page = Path(__file__).parents[1] / "docs/reference/python.rst"
    listed = re.findall(r"^   (\w+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(listed) == dir(dspherelets)


@pytest.mark.parametrize("name", main.commands)
def test_a_command_explains_itself_and_its_options(name):
    command = main.commands[name]
    assert command.help
    options = (option for option in command.params if isinstance(option, click.Option))
    assert [option.name for option in options if not (option.help or option.hidden)] == []
