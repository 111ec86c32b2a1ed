"""The documents' examples run, and their links lead somewhere.

A page's ```python and ```bash blocks run in order in one empty folder. Real data comes from local
copies. Blocks that need a cluster, other data or an installation are fenced as ```sh or ```py.

The pages of released manuals run too, from frozen copies, so that programs which follow them
keep working.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "workflows/README.md"]
EXAMPLE = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples_to_run():
    """Return the examples of today's pages, and of each released page that those do not cover."""
    pages = {}
    for path in PAGES:
        if examples := EXAMPLE.findall(path.read_text(encoding="utf-8")):
            pages[path.relative_to(ROOT).as_posix()] = examples
    for manual in sorted(ROOT.glob("tests/released/*/manual.txt")):
        for page in manual.read_text(encoding="utf-8").split("\n# page: ")[1:]:
            name, _, text = page.partition("\n")
            examples = EXAMPLE.findall(text)
            # An example depends on those before it, so only a page that begins alike covers it.
            if not any(other[: len(examples)] == examples for other in pages.values()):
                pages[f"{manual.parent.name}/{name}"] = examples
    return pages


EXAMPLES = examples_to_run()


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch, request):
    if any("fetch" in code for _, code in EXAMPLES[page]):
        request.getfixturevalue("data_cache")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {}
    for language, code in EXAMPLES[page]:
        if language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            done = subprocess.run(["bash", "-euc", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"


def test_links_lead_to_files():
    broken = [
        (page.name, target)
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
        if not (page.parent / target).exists()
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = {page.name for page in ROOT.glob("docs/*.md")} - {"index.md"}
    assert [name for name in pages if f"docs/{name}" not in readme] == []
