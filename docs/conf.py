"""Sphinx's settings for the manual. `make docs` builds it, without the network."""

import dspherelets

project, release = "dspherelets", dspherelets.__version__
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_click",
]
templates_path = exclude_patterns = ["_templates"]
html_theme, html_title = "furo", f"{project} {release}"
html_show_copyright = html_copy_source = False

# Links to headings then work both here and where the pages are read as plain Markdown.
myst_heading_anchors = 4
# In a docstring, a name in single backticks is code, and a link if the reference has it.
default_role = "py:obj"
# The annotations use private aliases, and the docstrings give types with their shapes.
autodoc_typehints = "none"
autodoc_member_order = "bysource"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"


def _skip_what_scikit_learn_adds(app, what, name, member, skip, options):
    return True if (getattr(member, "__module__", None) or "").startswith("sklearn") else None


def setup(app):
    app.connect("autodoc-skip-member", _skip_what_scikit_learn_adds)
