"""Output of a command's result: as terminal text or JSON, and to files."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial, wraps
from typing import TYPE_CHECKING

import click

from whichmodel.base.errors import InputError
from whichmodel.base.input_files import register_input_file
from whichmodel.base.progress import use_progress_listener
from whichmodel.cli.errors import convert_output_errors
from whichmodel.cli.options import Callback
from whichmodel.cli.progress import ProgressBars

if TYPE_CHECKING:
    from whichmodel.report.document import Document
    from whichmodel.report.terminal import TextStyle

_COLOURISER_BY_STYLE: Mapping[TextStyle, Callable[[str], str]] = {
    "best": partial(click.style, fg="cyan", bold=True),
    "close": partial(click.style, fg="cyan"),
    "barred": partial(click.style, fg="yellow"),
    "warning": partial(click.style, fg="yellow", bold=True),
    "strong": partial(click.style, bold=True),
    "faint": partial(click.style, dim=True),
}


def add_output_options(
    callback: Callback, keyword_by_extension: Mapping[str, str] | None = None
) -> Callable[..., None]:
    """Add --json and --out, and print and save the result that `callback` returns.

    `keyword_by_extension` lists the file types that `callback` writes itself. Under each keyword,
    it receives the --out path with that extension, or None.
    """
    keyword_by_extension = keyword_by_extension or {}
    extensions = " ".join([".html .csv .json .md .tex .xlsx .png .svg .pdf", *keyword_by_extension])

    @click.option("--json", "as_json", is_flag=True, help="Print strict JSON instead of a table.")
    @click.option(
        "-o",
        "--out",
        "output_paths",
        multiple=True,
        metavar="FILE",
        help=f"Also save the result as {extensions}. Repeatable.",
    )
    @wraps(callback)
    def invoke_callback(*, as_json: bool, output_paths: Sequence[str], **arguments: object) -> None:
        if isinstance(data_path := arguments.get("data"), str):
            # Standard input may be redirected from a file, which must not be overwritten either.
            register_input_file("/dev/stdin" if data_path == "-" else data_path)
        report_paths, path_by_keyword = _partition_output_paths(output_paths, keyword_by_extension)
        with (
            closing(ProgressBars()) as progress_bars,
            use_progress_listener(progress_bars if sys.stderr.isatty() else None),
        ):
            document = callback(**arguments, **path_by_keyword).document
        try:
            _print_document(document, as_json)
        finally:  # The files are saved even if a reader such as `head` closes the pipe.
            _save_reports(document, report_paths)

    return invoke_callback


def validate_export_paths(export_paths: Sequence[str]) -> None:
    """Raise `InputError` unless each path can take a table, and differs from every other output."""
    from whichmodel.report.files import TABLE_FILE_EXTENSIONS, validate_output_path

    for path in export_paths:
        validate_output_path(path, TABLE_FILE_EXTENSIONS)
    report_paths = click.get_current_context().params["output_paths"]
    resolved_paths = [os.path.realpath(path) for path in (*export_paths, *report_paths)]
    for path in export_paths:
        if resolved_paths.count(os.path.realpath(path)) > 1:
            raise InputError(
                f"Two outputs would be written to {path!r}.", hint="Give each its own file."
            )


def _partition_output_paths(
    output_paths: Sequence[str], keyword_by_extension: Mapping[str, str]
) -> tuple[list[str], dict[str, str | None]]:
    """Validate `output_paths`, and return the report paths and the command's own by keyword."""
    report_paths: list[str] = []
    path_by_keyword: dict[str, str | None] = dict.fromkeys(keyword_by_extension.values())
    if not output_paths:
        return report_paths, path_by_keyword

    from whichmodel.report.files import RENDERERS_BY_EXTENSION, get_extension, validate_output_path

    for path in dict.fromkeys(output_paths):
        validate_output_path(path, [*RENDERERS_BY_EXTENSION, *keyword_by_extension])
        extension = get_extension(path)
        if (keyword := keyword_by_extension.get(extension)) is None:
            report_paths.append(path)
        elif path_by_keyword[keyword] is not None:
            raise InputError(f"Only one --out file can end in {extension}.")
        else:
            path_by_keyword[keyword] = path
    return report_paths, path_by_keyword


def _print_document(document: Document, as_json: bool) -> None:
    from whichmodel.report import serialisation, terminal

    if sys.stdout is None:
        raise InputError("Standard output cannot be written: it is closed.")
    if as_json:
        output = serialisation.render_json(document)
    elif sys.stdout.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb":
        output = terminal.render_text(
            document, lambda text, style: _COLOURISER_BY_STYLE[style](text)
        )
    else:
        output = terminal.render_text(document)
    encoding = sys.stdout.encoding or "utf-8"
    with convert_output_errors():
        click.echo(output.encode(encoding, "replace").decode(encoding))


def _save_reports(document: Document, paths: Sequence[str]) -> None:
    from whichmodel.report.files import save_document

    for path in paths:
        save_document(document, path)
        click.echo(f"Saved {click.format_filename(path)}", err=True)
