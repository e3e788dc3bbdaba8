"""The commands and their flags."""

import enum
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from adapters.cli.reading_flags import with_reading_flags
from adapters.cli.reporting import UsageError, reported

app = typer.Typer(
    help="Runs temporal queries over files, pipes and Kafka.",
    epilog="Exit codes: 0 done; 1 the data or a module failed; 2 a mistake in the command or the query; "
    "3 rows were rejected under --strict; 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
modules_app = typer.Typer(help="List, describe and check modules.")
app.add_typer(modules_app, name="modules")

Format = enum.StrEnum("Format", "table csv tsv jsonl parquet arrow delta")


Query = Annotated[
    str, typer.Argument(metavar="QUERY.py", help="A script that builds a stream. QUERY.py:NAME picks one.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="INPUT",
        help="A file, folder, glob or URL, - for standard input, or kafka://HOST:PORT/TOPIC. "
        "Write SOURCE=INPUT if the query has several sources.",
    ),
]
Live = Annotated[bool, typer.Option("--live", help="Take the rows as a feed, in their order: some may be late.")]
Emit = Literal["final", "speculative", "eager"]  # importing it from `temporal` would load the engine for --help
Mode = Annotated[Emit, typer.Option(metavar="MODE", help="How early results are given: final, speculative or eager.")]
Load = Annotated[
    list[str] | None, typer.Option(metavar="FILE|PACKAGE", help="Load the modules in this file or package first.")
]


@app.callback(invoke_without_command=True)
def spanwise(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    if version:
        from importlib import metadata

        print(f"spanwise {metadata.version('spanwise')}")
        raise typer.Exit


@app.command()
@with_reading_flags
def run(
    query: Query,
    inputs: Inputs = None,
    output: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="[QUERY=]OUTPUT",
            help="A file, whose extension tells the format, a database's URL, NAME.delta or kafka://HOST:PORT/TOPIC. "
            "Repeat it to run several of the script's queries.",
        ),
    ] = None,
    table: Annotated[
        list[str] | None, typer.Option(metavar="[QUERY=]NAME", help="The database's table. Default: the query's name.")
    ] = None,
    to_kafka: Annotated[str | None, typer.Option(metavar="kafka://…", help="Send the results to a topic.")] = None,
    kafka_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="librdkafka's settings, such as TLS and SASL, as name=value.")
    ] = None,
    format: Annotated[
        Format | None,
        typer.Option(help=f"One of {', '.join(Format)}. Default: a table on a terminal, and CSV in a pipe."),
    ] = None,
    emit: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[QUERY=]MODE", help="How early results are given: final (default), speculative or eager."
        ),
    ] = None,
    live: Live = False,
    follow: Annotated[bool, typer.Option("--follow", help="Go on as input arrives, until Ctrl-C.")] = False,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep state here, and take up from it.")
    ] = None,
    evolve: Annotated[
        bool, typer.Option("--evolve", help="Keep the checkpoint's state under an edit that mixes old with new.")
    ] = False,
    backfill: Annotated[
        list[str] | None, typer.Option(metavar="[SOURCE=]INPUT", help="Read this history first, in any order.")
    ] = None,
    backfill_until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Where the history ends and the live input takes over.")
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(metavar="PORT", min=0, max=65535, help="Serve Prometheus metrics here.")
    ] = None,
    metrics_host: Annotated[str, typer.Option(metavar="HOST", help="The address to serve metrics on.")] = "127.0.0.1",
    allow_gap: Annotated[
        bool, typer.Option("--allow-gap", help="Go on with a table that has lost earlier results.")
    ] = False,
    spark: Annotated[str | None, typer.Option(metavar="MASTER", help="Run on Spark, such as 'local[*]'.")] = None,
    rejects: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write rejected rows here, as JSON Lines.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 3 if any row is rejected.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="In CSV, put no ' before text that looks like a formula.")] = False,
    load: Load = None,
    **reading: Any,
) -> None:
    """Run one query or several, once or continuously."""
    with reported(query):
        from adapters.cli import inputs as given
        from adapters.cli import jobs, outputs, running, scripts

        if to_kafka and not to_kafka.startswith("kafka://"):
            raise UsageError("Write a topic as kafka://HOST:PORT/TOPIC.")
        places = [*(output or []), *filter(None, [to_kafka])]
        writing = outputs.Writing(format and format.value, not raw, allow_gap, kafka_config, bool(spark))
        script = scripts.Script(query, load or [])
        chosen = jobs.jobs_of(script, places, emit or [], table or [], writing)
        script.require_untouched(*(job.target.path for job in chosen.values()), rejects)
        sources = given.Inputs((job.stream for job in chosen.values()), inputs or [], reading, kafka_config)
        sources.begin_with(backfill or [], backfill_until)
        request = jobs.Request(live, follow, checkpoint, spark, rejects, evolve, metrics_port, metrics_host)
        summary = running.run(chosen, sources, request)
    raise typer.Exit(3 if strict and summary.rejected else 0)


@app.command()
def explain(query: Query, emit: Mode = "final", load: Load = None) -> None:
    """Show a query's plan, and why each window gets its strategy."""
    with reported(query):
        from adapters.cli import scripts

        print(scripts.stream_in(query, load or []).explain(emit=emit))


@app.command()
@with_reading_flags
def trace(
    query: Query,
    inputs: Inputs = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("trace.html"),
    key: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=VALUE", help="Show only this key. Repeat it for more. The value may be null."),
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Show only from this time.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Show only up to this time.")] = None,
    max_events: Annotated[int, typer.Option(min=1, help="The most rows that get a step each.")] = 1000,
    emit: Mode = "final",
    live: Live = False,
    load: Load = None,
    **reading: Any,
) -> None:
    """Write a page that shows what each operator did, arrival by arrival."""
    with reported(query):
        from adapters.cli import inputs as given
        from adapters.cli import scripts, tracing

        script = scripts.Script(query, load or [])
        sources = given.Inputs([script.streams[script.main()]], inputs or [], reading)
        shown = {"since": given.time(since), "until": given.time(until), "max_events": max_events}
        tracing.write_page(script, sources, output, key or [], emit=emit, live=live, **shown)


@modules_app.callback(invoke_without_command=True)
def modules(context: typer.Context, load: Load = None) -> None:
    """List, describe and check modules."""
    with reported():
        from adapters.cli import scripts

        scripts.load_modules(load or [])
    if context.invoked_subcommand is None:
        list_modules()


@modules_app.command("list")
def list_modules(load: Load = None) -> None:
    """List the modules that queries can name."""
    with reported():
        from adapters.cli import catalogue

        catalogue.show_all(load or [])


@modules_app.command()
def describe(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A registered name, or NAME@VERSION.")], load: Load = None
) -> None:
    """Show a module's parameters, properties and documentation."""
    with reported():
        from adapters.cli import catalogue

        catalogue.describe(name, load or [])


@modules_app.command()
def check(
    names: Annotated[list[str], typer.Argument(metavar="NAME|FILE.py", help="Modules, or files of them.")],
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An argument for the module's constructor.")
    ] = None,
    load: Load = None,
) -> None:
    """Try modules' laws on generated input."""
    with reported():
        from adapters.cli import catalogue

        have_passed = catalogue.check(names, param or [], load or [])
    raise typer.Exit(0 if have_passed else 1)
