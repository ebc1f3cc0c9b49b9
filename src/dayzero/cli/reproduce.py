"""`dayzero reproduce`."""

import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from dayzero.errors import DayzeroError, suggest
from dayzero.files import write_atomic
from dayzero.records.layout import ResultsDir
from dayzero.study.reader import read_study
from dayzero.wording import printable

COMPARISON_FILE = "comparison.md"


def reproduce(
    site: Annotated[Path, typer.Argument(help="The folder of a published site.")],
    snakemake_options: Annotated[
        list[str] | None, typer.Argument(help="After --, further options for Snakemake, as in `dayzero run`.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="A new folder, or an earlier try. By default reproductions/NAME.")
    ] = None,
    values: Annotated[
        list[str] | None, typer.Option("--set", help="A withheld value, as PLACEHOLDER=VALUE.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Run the site's commands without asking.")] = False,
    author_files: Annotated[
        bool, typer.Option("--author-files", help="Also run the author's notebooks, and show their text.")
    ] = False,
) -> None:
    """Run a published study again, and say which of its findings held. Exits with 1 if any did not."""
    # Imported here, so that `dayzero reproduce --help` does not wait for pandas.
    from dayzero.reproducing.findings import Reproduction, reproduction_text
    from dayzero.reproducing.published import STUDY_FILE, PublishedStudy

    published = PublishedStudy(site, author_files)
    folder = output or Path("reproductions", published.seal.study)
    if folder.resolve().is_relative_to(site.resolve()):
        raise DayzeroError(f"{folder} would be inside the site; name another folder with --output")
    resuming = published.was_prepared_in(folder)
    if resuming:
        typer.echo(f"Going on with {folder / STUDY_FILE}, as it stands there.\n")
    study = read_study(folder / STUDY_FILE) if resuming else published.study
    typer.echo(published.preview(study))
    wanted = published.withheld_values()
    given = {} if resuming else _given_values(values or [], wanted)
    try:
        if not yes:
            question = f"These are a stranger's commands, and will run as you in {folder}. Run them?"
            typer.confirm(question, abort=True)
    except typer.Abort:
        raise DayzeroError("nothing was run; a script can agree with --yes") from None
    if not resuming:
        missing = {placeholder: where for placeholder, where in wanted.items() if placeholder not in given}
        study = published.prepare(folder, given | _ask_values(missing, can_ask=not yes or sys.stdin.isatty()))
    for name in published.unlocked(study, typer.echo):
        typer.echo(f"Warning: the lock does not give the original's {name} here, so it may differ.", err=True)
    for name in published.other_traffic(study):
        problem = "is missing or is not the original's, so its cases cannot be compared"
        typer.echo(f"Warning: {name} {problem}.", err=True)
    status = _run(folder, [STUDY_FILE, *(snakemake_options or [])])
    results = ResultsDir(folder / ResultsDir.of(study.study).folder)
    succeeded = False
    if results.manifest_file.exists():
        reproduction = Reproduction(published.results, results)
        text, succeeded = reproduction_text(reproduction), reproduction.succeeded
        write_atomic(folder / COMPARISON_FILE, text)
        typer.echo(f"\nThis comparison is also in {folder / COMPARISON_FILE}.\n\n{text}", nl=False)
    if status:
        raise DayzeroError(
            f"the run failed, as said above; mend {folder / STUDY_FILE} or supply what it lacks, "
            "and give the same command again"
        )
    if not succeeded:
        raise typer.Exit(1)


def _given_values(pairs: list[str], wanted: dict[str, str]) -> dict[str, str]:
    """Parse the `--set` options. `redacted-secret` sets every unnumbered secret that has no own value."""
    given: dict[str, str] = {}
    for name, equals, value in (pair.lstrip("/").partition("=") for pair in pairs):
        if not equals:
            raise DayzeroError("--set takes PLACEHOLDER=VALUE, such as redacted-host-1=gpu7")
        secrets = [placeholder for placeholder in wanted if placeholder.startswith(f"{name}.")]
        if name not in wanted and not secrets:
            hint = suggest(name, wanted) if wanted else "it withholds nothing that a run needs"
            raise DayzeroError(f"--set: the study has no {name}; {hint}")
        if secrets:
            given = dict.fromkeys(secrets, value) | given
        else:
            given[name] = value
    return given


def _ask_values(missing: dict[str, str], can_ask: bool) -> dict[str, str]:
    def ask(placeholder: str) -> str:
        hidden = "secret" in placeholder and sys.stdin.isatty()
        return str(typer.prompt(printable(f"{missing[placeholder]}\n  {placeholder}"), hide_input=hidden))

    if can_ask or not missing:
        with suppress(typer.Abort):
            return {placeholder: ask(placeholder) for placeholder in missing}
    lines = [f"  --set {placeholder}=VALUE   for {where}" for placeholder, where in missing.items()]
    raise DayzeroError(printable("\n".join(["nothing was run; the site withholds these values:", *lines])))


def _run(folder: Path, arguments: list[str]) -> int:
    """Run the study, and wait for it even after a signal, since it must stop its servers."""
    command = [sys.executable, "-P", "-m", "dayzero", "run", *arguments]
    with subprocess.Popen(command, cwd=folder) as run, ExitStack() as restore:
        # The terminal sends Ctrl-C to the run as well.
        for number, handler in (signal.SIGINT, lambda *_: None), (signal.SIGTERM, lambda *_: run.terminate()):
            restore.callback(signal.signal, number, signal.signal(number, handler))
        return run.wait()
