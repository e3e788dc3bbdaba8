"""The `spanwise` command. The engine is imported only once a command runs, so that `--help` is quick."""

__all__ = ["main"]


def main() -> None:
    from adapters.cli.commands import app

    app(prog_name="spanwise")
