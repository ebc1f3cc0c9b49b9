"""`dayzero init`."""

from contextlib import suppress
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from dayzero.errors import DayzeroError
from dayzero.files import bundled, write_atomic
from dayzero.study.reader import read_study
from dayzero.study.source import read_source

STARTER = Path("study.yaml")
OUTLINE = "article.md"
SCHEMA = "dayzero.schema.json"
SCHEMA_LINE = f"# yaml-language-server: $schema={SCHEMA}"


def init(
    path: Annotated[Path, typer.Argument()] = STARTER,
    quickstart: Annotated[
        bool, typer.Option("--quickstart", help="Write the study that needs no GPU.")
    ] = False,
    article: Annotated[
        bool, typer.Option("--article", help="Also write an outline for your text; the study may exist.")
    ] = False,
    schema: Annotated[
        bool, typer.Option("--schema", help="Write this version's schema for editors; the study may exist.")
    ] = False,
) -> None:
    """Write a starter study: your model, one GPU, vLLM against SGLang."""
    file = path if path.suffix in (".yaml", ".yml") else path / STARTER
    if file.exists() and (quickstart or not (article or schema)):
        raise DayzeroError(f"{file} exists; give another name")
    if article and (outline := file.with_name(OUTLINE)).exists():
        raise DayzeroError(f"{outline} exists; name it under `report: text:`, or move it away")
    if schema or not file.exists():  # in place of any that an earlier version wrote
        write_atomic(file.with_name(SCHEMA), bundled(f"config/{SCHEMA}").read_bytes())
    if not file.exists():
        template = bundled("config/config.yaml" if quickstart else "config/starter.yaml")
        file.write_bytes(f"{SCHEMA_LINE}\n".encode() + template.read_bytes())
        typer.echo(f"Wrote {file}, and {SCHEMA} beside it for your editor.")
        typer.echo(f"Edit the study, see `dayzero plan {file}`, then `dayzero run {file}`.")
    elif schema:
        typer.echo(f"Wrote {file.with_name(SCHEMA)}.")
        if SCHEMA_LINE.encode() not in file.read_bytes():
            typer.echo(f"For your editor to use it, begin {file} with this line:\n{SCHEMA_LINE}")
    if article:
        _add_outline(file)


def _add_outline(file: Path) -> None:
    """Write the outline beside the study, with the study's own names in its examples."""
    study = read_study(file)
    if study.report.text:
        raise DayzeroError(f"{file} already has the text {study.report.text}")
    cells = [(name, case.name) for name, own in study.deployments.items() for case in own.matrix]
    deployment, case = cells[0] if cells else ("DEPLOYMENT", "CASE")
    outline = Template(bundled("config/outline.md").read_text("utf-8"))
    file.with_name(OUTLINE).write_text(outline.substitute(deployment=deployment, case=case), "utf-8")
    before = file.read_bytes()
    if "report" not in read_source(file).data:
        newline = b"\r\n" if b"\r\n" in before else b"\n"
        write_atomic(file.resolve(), newline.join([before, b"report:", f"  text: {OUTLINE}".encode(), b""]))
        with suppress(DayzeroError):
            read_study(file)
            typer.echo(f"Wrote {file.with_name(OUTLINE)}, and named it in {file}. It opens the report.")
            return
        # A study in flow style, or with an end marker, cannot take more lines.
        write_atomic(file.resolve(), before)
    typer.echo(f"Wrote {file.with_name(OUTLINE)}. Now add `text: {OUTLINE}` under `report:` in {file}.")
