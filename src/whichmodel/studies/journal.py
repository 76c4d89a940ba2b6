"""The study file: one line of JSON for the header, then one for each finished replicate.

The file is append-only, so a killed process can damage only the last line. That line is discarded
on resuming, and its replicate is recomputed. After any other damage, the file is copied to a backup
and rewritten from its valid lines.
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path

import locket
import numpy as np

from whichmodel import __version__
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.studies.plan import Plan, ReplicateKey
from whichmodel.studies.records import parse_plan, parse_probe, parse_replicate
from whichmodel.studies.replicate import Replicate

STUDY_FILE_EXTENSION = ".jsonl"
FORMAT_NAME = "whichmodel study"
FORMAT_VERSION = 1
_PROBE_RELATIVE_TOLERANCE = 1e-6
_HEADER_PREFIX = f'{{"format": "{FORMAT_NAME}"'.encode()
_REPLICATE_PREFIX = b'{"n": '


@dataclass(frozen=True)
class JournalContent:
    """The parsed content of a study file.

    Attributes:
        plan: The plan in the header.
        probe: Checksums of the first draws, which detect a change in the truth, data or models.
        replicates: The distinct valid replicates, in the order of the file.
        valid_content: The header and the lines of `replicates`, each with its newline.
        damaged_line_numbers: The lines, counted from 1, that hold no replicate of `plan`. An
            interrupted last line is not among them.
    """

    plan: Plan
    probe: list[float]
    replicates: list[Replicate]
    valid_content: bytes
    damaged_line_numbers: list[int]

    def describe_damage(self, consequence: str) -> tuple[Diagnostic, ...]:
        """Return a `damaged_file` diagnostic that ends in `consequence`, if any line is damaged."""
        if not (numbers := self.damaged_line_numbers):
            return ()
        lines = format_count(len(numbers), "damaged line")
        message = f"The study file had {lines} (number {format_list(numbers)}). {consequence}"
        return (Diagnostic("damaged_file", message),)


def read_journal(path: Path) -> JournalContent:
    """Parse the study file at `path`, or raise `InputError` if its header is not valid."""
    with _convert_os_errors(path):
        header_line, *lines = path.read_bytes().split(b"\n")
    plan, probe = _parse_header(path, header_line, lines)
    *complete_lines, last_line = lines
    replicates: dict[ReplicateKey, Replicate] = {}
    valid_lines, damaged_line_numbers = [header_line], []
    for line_number, line in enumerate(complete_lines, start=2):
        try:
            replicate = parse_replicate(json.loads(line), plan)
        except ValueError, RecursionError:
            if line.strip():
                damaged_line_numbers.append(line_number)
        else:
            if replicates.setdefault((replicate.n, replicate.draw), replicate) is replicate:
                valid_lines.append(line)
    if not _REPLICATE_PREFIX.startswith(last_line[: len(_REPLICATE_PREFIX)]):
        damaged_line_numbers.append(len(lines) + 1)
    valid_content = b"\n".join([*valid_lines, b""])
    return JournalContent(
        plan, probe, list(replicates.values()), valid_content, damaged_line_numbers
    )


@contextmanager
def lock_journal(path: Path) -> Iterator[None]:
    """Hold the exclusive lock on `path`, or raise `InputError` if another run holds it.

    The operating system releases the lock of a killed process, so a leftover lock file is harmless.
    """
    lock_path = f"{os.path.realpath(path)}.lock"
    with ExitStack() as stack:
        try:
            with _convert_os_errors(path):
                stack.enter_context(locket.lock_file(lock_path, timeout=0))
        except locket.LockError as error:
            raise InputError(
                f"{path} is locked, because another run of a study is writing to it.",
                hint="Wait for that run to finish, stop it, or name another file.",
            ) from error
        try:
            yield
        finally:
            with suppress(OSError):
                os.unlink(lock_path)


def open_journal(
    path: Path, plan: Plan, probe: list[float], *, has_frequencies: bool
) -> tuple[list[Replicate], tuple[Diagnostic, ...]]:
    """Prepare `path` for `append_replicate`. The caller must hold `lock_journal`.

    A missing or empty file receives a header. An incomplete last line is removed.
    `has_frequencies` says whether a model has frequency weights.

    Returns:
        The replicates that the file holds, and a diagnostic if it was damaged.

    Raises:
        InputError: The file is not a study, or its header does not match `plan` and `probe`.
    """
    with _convert_os_errors(path):
        content = path.read_bytes() if path.exists() else b""
        header_line = _encode_record(
            {
                "format": FORMAT_NAME,
                "format_version": FORMAT_VERSION,
                "whichmodel": __version__,
                "plan": asdict(plan),
                "probe": probe,
            }
        )
        if header_line.startswith(content):  # This includes an interrupted write of the header.
            path.write_bytes(header_line)
            return [], ()
        saved = read_journal(path)
        if differences := _list_differences(saved, plan, probe):
            raise InputError(
                f"{path} holds a study with other settings: {format_list(differences)}. "
                "The file was left untouched.",
                hint=_suggest_remedy(saved.plan, plan, has_frequencies),
            )
        if not saved.damaged_line_numbers:
            if not content.endswith(b"\n"):
                os.truncate(path, content.rfind(b"\n") + 1)
            return saved.replicates, ()
        backup_path = Path(f"{path}.damaged-{sha256(content).hexdigest()[:8]}")
        _write_atomically(backup_path, content, permissions_source=path)
        _write_atomically(path.resolve(), saved.valid_content, permissions_source=path)
    return saved.replicates, saved.describe_damage(
        f"Any lost replicates were recomputed, and the original is kept as {backup_path}."
    )


def append_replicate(path: Path, replicate: Replicate) -> None:
    """Append `replicate` to a file that `open_journal` has prepared."""
    with _convert_os_errors(path), path.open("ab") as file:
        file.write(_encode_record(vars(replicate)))


def _encode_record(record: Mapping[str, object]) -> bytes:
    return json.dumps(record, allow_nan=False).encode() + b"\n"


def _write_atomically(path: Path, content: bytes, permissions_source: Path) -> None:
    temporary_path = Path(f"{path}.{os.getpid()}.tmp")
    try:
        with temporary_path.open("wb") as file:
            shutil.copymode(permissions_source, temporary_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _parse_header(path: Path, line: bytes, later_lines: list[bytes]) -> tuple[Plan, list[float]]:
    """Return the plan and the probe in `line`, or raise `InputError`."""
    try:
        header = json.loads(line)
        if header["format"] != FORMAT_NAME or not later_lines:
            raise ValueError(f"line 1 is not a complete header of format {FORMAT_NAME!r}")
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was saved by whichmodel {header['whichmodel']}, in a newer format.",
                hint="Upgrade whichmodel to open it.",
            )
        return parse_plan(header["plan"]), parse_probe(header["probe"])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        if line.startswith(_HEADER_PREFIX) or any(
            later_line.startswith(_REPLICATE_PREFIX) and b'"choices": ' in later_line
            for later_line in later_lines
        ):
            raise InputError(
                f"{path} is damaged in line 1, which holds the settings that its replicates "
                "belong to. The file was left untouched.",
                hint="To recover them, start the same study with another file, stop it, and copy "
                "that file's first line over this one's.",
            ) from error
        raise InputError(f"{path} is not a saved study. The file was left untouched.") from error


def _list_differences(saved: JournalContent, plan: Plan, probe: list[float]) -> list[str]:
    """Describe each difference that prevents `plan` from resuming `saved`."""
    previous, current = _get_fixed_settings(saved.plan), _get_fixed_settings(plan)
    differences = [
        f"{key} ({previous.get(key)} then, {current.get(key)} now)"
        for key in previous | current
        if previous.get(key) != current.get(key)
    ]
    if differences:
        return differences
    probe_matches = len(probe) == len(saved.probe) and np.allclose(
        probe, saved.probe, rtol=_PROBE_RELATIVE_TOLERANCE
    )
    return [] if probe_matches else ["the truth, the data or a model's definition"]


def _suggest_remedy(saved: Plan, plan: Plan, has_frequencies: bool) -> str:
    """Return the hint for a file whose plan `saved` cannot be resumed as `plan`."""
    previous, current = _get_fixed_settings(saved), _get_fixed_settings(plan)
    if previous == current and has_frequencies:
        return (
            "If these are unchanged, the file is from a release that expanded frequency weights "
            "into rows, whose draws differ. open_study still reads it. To run the study again, "
            "name another file."
        )
    is_subsampled = saved.true_model is None and plan.true_model is None
    only_source_differs = previous != current == previous | {"source": plan.source}
    if is_subsampled and only_source_differs and saved.winners and plan.winners:
        return (
            "The dependence that is detected in the rows differs from that in the saved run. "
            "Name another file to allow for it. A run on single rows resumes with "
            "detect_dependence=False (--no-detect-dependence)."
        )
    return "Repeat the settings to resume it, or name another file."


def _get_fixed_settings(plan: Plan) -> dict[str, object]:
    """Return the values that must not change on resuming, by their labels in the error message."""
    return {
        "models": plan.models,
        "n": plan.sizes,
        "draws": plan.draws_by_criterion or plan.draws,
        "seed": plan.seed,
        "source": plan.source,
        "true model": plan.true_model,
        # Detection affects the replicates only through `source` and the data in the probe.
        **{key: value for key, value in plan.settings.items() if key != "detect_dependence"},
    }


@contextmanager
def _convert_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be used: {error.strerror}.") from error
