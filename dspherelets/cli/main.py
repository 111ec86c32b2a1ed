"""The `dspherelets` command."""

from typing import Any

import click

import dspherelets
from dspherelets.cli.demo import demo
from dspherelets.cli.export import export
from dspherelets.cli.fetch import fetch
from dspherelets.cli.fit import fit
from dspherelets.cli.info import info
from dspherelets.cli.local import denoise, embed
from dspherelets.cli.messages import worded
from dspherelets.cli.mixture import mixture
from dspherelets.cli.project import project
from dspherelets.cli.report import report
from dspherelets.cli.study import study
from dspherelets.cli.update import update
from dspherelets.exceptions import Error, SettingError


class _BadSetting(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    """Lists commands in the order given, and prints expected failures as one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (Error, OSError, MemoryError) as error:
            failure = _BadSetting if isinstance(error, SettingError) else click.ClickException
            raise failure(worded(" ".join(str(error).split())) or type(error).__name__) from error


@click.group(
    cls=_Commands,
    commands=[
        *(demo, fetch, fit, info, project, update, report, study),
        *(mixture, denoise, embed, export),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(dspherelets.__version__, prog_name="dspherelets")
def main() -> None:
    """Approximate a large dataset by pieces of spheres, at every scale.

    Results go to stdout, and progress and warnings to stderr.
    Exit codes: 0 done, 1 failed, 2 bad usage.
    """
