"""Run the command line as `python -m dspherelets`."""

from dspherelets.cli.entry import run

if __name__ == "__main__":
    run()
