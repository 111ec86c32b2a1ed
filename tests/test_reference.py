"""Every public name is in the manual's reference, with numpydoc and an example.

The examples themselves run as doctests.
"""

import doctest
import inspect
import re
from dataclasses import fields
from pathlib import Path

import click
import pytest
from numpydoc.docscrape import NumpyDocString

import dspherelets
from dspherelets.cli.main import main
from dspherelets.engine.job import RunOptions
from dspherelets.fitting.settings import Settings
from dspherelets.sources import Selection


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


def described(function):
    sections = NumpyDocString(inspect.getdoc(function))
    entries = [*sections["Parameters"], *sections["Other Parameters"]]
    return {word for entry in entries for word in re.findall(r"\w+", entry.name)} - {"keywords"}


# Model is never called, and other methods take the keywords that their class explains once.
DESCRIBED = {name: MEMBERS[name] for name in CALLED if "." not in name and name != "Model"}
DESCRIBED["SphereletMixture.fit"] = dspherelets.SphereletMixture().fit
KEYWORDS = {field.name for cls in (RunOptions, Selection, Settings) for field in fields(cls)}
KEYWORDS = KEYWORDS.union(*map(described, DESCRIBED.values()))


def taken(function):
    """Return the names in a function's signature, and those that its `**keywords` let pass."""
    parameters = inspect.signature(function).parameters.values()
    named = {p.name: p for p in parameters if p.kind is not p.VAR_KEYWORD}
    if len(named) == len(parameters):
        return set(named)
    required = {name: None for name, p in named.items() if p.default is p.empty}

    def passes(keyword):
        with pytest.raises(TypeError, match="unexpected keyword") as refusal:
            function(**required, **{keyword: None}, nonsense=None)
        return "argument 'nonsense'" in str(refusal.value)

    return {*named, *filter(passes, KEYWORDS - set(named))}


@pytest.mark.parametrize("name", DESCRIBED)
def test_the_parameters_described_are_those_that_are_taken(name):
    assert described(DESCRIBED[name]) == taken(DESCRIBED[name])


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
