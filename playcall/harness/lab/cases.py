"""Cases, from JSON Lines or from CSV as a spreadsheet saves it."""

import copy
import csv
import hashlib
import itertools
import os
import re
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

import msgspec

from playcall.files import (
    MAX_BYTES,
    Fault,
    ValidationError,
    near_match,
    read_lines,
)
from playcall.harness.lab.tasks import Task
from playcall.ports.wire import Json, JsonObject

MAX_FAULTS = 20
MAX_ID = 200

_GUARDED = ("id", "goal", "setup", "check", "checkFiles", "workspace", "successText", "timeoutMs")
"""The keys that no other column may look like."""
_KEYS = (*_GUARDED, "env", "image", "solution")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# pandas writes 5000.0 in a column that has blanks. With three zeros, the point may group thousands.
_WHOLE_NUMBER = re.compile(r"(\d+)(?:\.00?)?")
_SEPARATORS = ",;\t|"
_TITLE_LINES = 50

_Records: TypeAlias = Iterator[tuple[int, Json]]


# A struct, as each case is decoded when its turn comes: 0.24 µs, where cattrs takes 1.4.
class Case(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    id: str
    goal: str
    setup: str | None = None
    check: str | None = None
    check_files: str | None = None
    workspace: str | None = None
    success_text: tuple[str, ...] = ()
    data: dict[str, Json] = msgspec.field(default_factory=dict)
    """The other columns, for its rows and a scorer."""
    env: dict[str, str] = msgspec.field(default_factory=dict)
    timeout_ms: Annotated[int, msgspec.Meta(gt=0)] | None = None
    image: str | None = None
    """The name of a container image, or the folder that it is built from."""
    solution: str | None = None
    """A shell command that does the work, for the actor ``oracle``."""
    task: Task | None = None


_decode = msgspec.json.Decoder(Case).decode


class Cases:
    """A copy of the cases in a nameless file: it takes no memory, and no edit can reach it."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._whole: Cases | None = None
        self._ends = array("Q", [0])
        content = hashlib.sha256()
        for case in cases:
            content.update(data := msgspec.json.encode(case))
            self._ends.append(self._ends[-1] + self._file.write(data))
        self._file.flush()
        self.digest = content.hexdigest()
        self._numbers: Sequence[int] = range(len(self._ends) - 1)

    def only(self, numbers: Sequence[int]) -> "Cases":
        """Those with these numbers in the file. They keep it open."""
        some = copy.copy(self)
        some._whole, some._numbers = self, numbers
        return some

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> Case:
        number = self._numbers[index]
        start, end = self._ends[number], self._ends[number + 1]
        return _decode(os.pread(self._file.fileno(), end - start, start))


def read_cases(path: Path, warnings: list[str]) -> Iterator[Case]:
    """Yield the cases of a file, and then raise `ValidationError` if it has faults."""
    faults: list[Fault] = []
    lines_by_id: dict[str, int] = {}
    spellings: dict[str, str] = {}

    def fault(line: int | None, message: str, hint: str | None = None) -> Fault:
        return Fault((), message, hint, str(path), line)

    def spelling(line: int, key: str, beside: Iterable[str]) -> str:
        if key not in spellings:
            spellings[key] = known = _known(key) or key
            lacking = {*_GUARDED} - {*map(_known, beside)}
            if known not in _KEYS and (near := near_match(key, lacking)):
                # A misspelt `check` would let every participant pass unchecked.
                hint = f"did you mean {near!r}? If not, rename it"
                faults.append(fault(line, f"{key!r} is not a key of a case", hint))
            elif known not in _KEYS:
                warnings.append(str(fault(line, f"only the rows and a scorer will see {key!r}")))
        return spellings[key]

    for line, record in _records(path):
        try:
            if not isinstance(record, dict):
                raise ValueError("must be a JSON object")
            case = _case({spelling(line, key, record): value for key, value in record.items()})
        except ValueError as error:
            faults.append(fault(line, str(error)))
        else:
            if (first := lines_by_id.setdefault(case.id, line)) != line:
                faults.append(fault(line, f"the id {case.id!r} is on line {first} too"))
            yield case
        if len(faults) >= MAX_FAULTS:
            break
    if faults or not lines_by_id:
        raise ValidationError(faults or [fault(None, "holds no case")])


def _known(key: str) -> str | None:
    letters = "".join(filter(str.isalnum, key.lower()))
    return next((known for known in _KEYS if known.lower() == letters), None)


def _case(record: JsonObject) -> Case:
    given: JsonObject = {}
    for key, value in record.items():
        if key not in _KEYS:
            given.setdefault("data", {})[key] = value
        elif key == "successText" and isinstance(value, str):
            given[key] = list(filter(None, map(str.strip, value.splitlines())))
        elif key == "env" and isinstance(value, str | dict):
            given[key] = _variables(value)
        elif key == "timeoutMs" and value is not None:
            given[key] = _milliseconds(str(value).strip())
        elif isinstance(value, str) or (key == "id" and type(value) is int):
            if text := str(value).strip():
                given[key] = text
        elif value is not None:
            given[key] = value
    if lacking := [key for key in ("id", "goal") if key not in given]:
        raise ValueError(f"this case has no `{lacking[0]}`")
    case = msgspec.convert(given, Case)
    if len(case.id) > MAX_ID or not case.id.isprintable():
        raise ValueError(f"an id must be one line of up to {MAX_ID} characters")
    return case


def _milliseconds(text: str) -> int | None:
    if not text:
        return None
    if not (whole := _WHOLE_NUMBER.fullmatch(text)) or not int(whole[1]):
        raise ValueError(f"`timeoutMs` must be a whole number above 0, such as 60000, not {text!r}")
    return int(whole[1])


def _variables(given: str | JsonObject) -> JsonObject:
    """From an object, or from a cell with an object or with one ``NAME=value`` on each line."""
    if isinstance(given, str) and given.lstrip().startswith("{"):
        given = msgspec.json.decode(given, type=dict)
    elif isinstance(given, str):
        pairs = [line.strip().partition("=") for line in given.splitlines() if line.strip()]
        if not all(sign for _, sign, _ in pairs):
            raise ValueError("`env` must have one NAME=value on each line")
        given = {name.strip(): value.strip() for name, _, value in pairs}
    assert isinstance(given, dict)
    for name, value in given.items():
        if not _VARIABLE.fullmatch(name) or "\0" in str(value):
            raise ValueError(f"`env` cannot set {name!r} so")
    return {name: str(it) if type(it) in (int, float) else it for name, it in given.items()}


def _records(path: Path) -> _Records:
    lines = read_lines(path)
    head = list(itertools.islice(lines, _TITLE_LINES))
    is_json = "".join(head).lstrip().startswith(("{", "[")) or path.suffix.lower() == ".jsonl"
    if is_json and path.suffix.lower() not in (".csv", ".tsv"):
        return _json_records(path, itertools.chain(head, lines))
    return _table_records(path, head, lines)


def _json_records(path: Path, lines: Iterable[str]) -> _Records:
    for number, line in enumerate(lines, 1):
        try:
            if not line.isspace():
                yield number, msgspec.json.decode(line)
        except (ValueError, RecursionError) as error:
            hint = "write one whole JSON object on each line"
            raise ValidationError([Fault((), str(error), hint, str(path), number)]) from None


def _table_records(path: Path, head: list[str], rest: Iterable[str]) -> _Records:
    def refusal(line: int | None, message: str, hint: str | None = None) -> ValidationError:
        return ValidationError([Fault((), message, hint, str(path), line)])

    csv.field_size_limit(max(MAX_BYTES, csv.field_size_limit()))
    # The header is the first line with `id` and `goal` in it, and shows what the separator is.
    for skipped, separator in itertools.product(range(len(head)), _SEPARATORS):
        names = [name.strip() for name in next(csv.reader([head[skipped]], delimiter=separator))]
        if {"id", "goal"} <= set(map(_known, names)):
            break
    else:
        raise refusal(None, "has no header row with the columns id and goal")
    labels = [_known(name) or name for name in names if name]
    if twice := next((label for label in labels if labels.count(label) > 1), None):
        raise refusal(skipped + 1, f"has the column {twice!r} twice")
    body = itertools.chain(head[skipped + 1 :], rest)
    # Without `strict`, a stray quote would swallow the cases after it.
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    number = skipped + 2
    try:
        for cells in reader:
            pairs = list(itertools.zip_longest(names, cells, fillvalue=""))
            if any(cell.strip() and not name for name, cell in pairs):
                hint = f"put quotes around text that holds {separator!r}"
                raise refusal(number, "has a cell under no heading", hint)
            if any(stripped := [cell.strip() for cell in cells]) and stripped != names:
                yield number, {name: cell for name, cell in pairs if name}
            number = skipped + 2 + reader.line_num
    except csv.Error as error:
        raise refusal(number, f"is not valid CSV: {error}", "check its quotes") from None
