import pickle

import pytest

from playcall.files import MAX_BYTES, ValidationError, read_lines, read_text

TEXT = "naïve,日本語\nsecond 🎉\n"
READERS = [read_text, lambda path: "".join(read_lines(path))]


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_text_is_the_same_however_it_was_saved(tmp_path, read, line_end, bom, encoding):
    path = tmp_path / "cases.csv"
    path.write_bytes((bom + TEXT.replace("\n", line_end)).encode(encoding))
    assert read(path) == TEXT


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("lines_before", [1, 50_000])
def test_a_legacy_encoding_is_refused_with_its_line(tmp_path, read, lines_before):
    path = tmp_path / "cases.csv"
    path.write_bytes(b"plain\n" * lines_before + "café\n".encode("cp1252"))
    with pytest.raises(ValidationError) as caught:
        read(path)
    assert str(caught.value) == f"{path}:{lines_before + 1}: is not UTF-8 text (save it as UTF-8)"


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(("name", "cause"), [("gone", "No such file"), ("", "Is a directory")])
def test_an_unreadable_file_names_the_cause(tmp_path, read, name, cause):
    with pytest.raises(ValidationError, match=f"cannot be read: {cause}"):
        read(tmp_path / name)


def test_a_file_may_reach_its_limit_but_not_pass_it(tmp_path):
    path = tmp_path / "persona.md"
    path.write_text("x" * 100)
    assert len(read_text(path, max_bytes=100)) == 100
    with pytest.raises(ValidationError, match="over the limit of 99 bytes"):
        read_text(path, max_bytes=99)


def test_streaming_limits_the_line_and_not_the_file(tmp_path):
    path = tmp_path / "cases.jsonl"
    path.write_text(("x" * (MAX_BYTES - 1) + "\n") * 2 + "x" * (MAX_BYTES + 1))
    lines = read_lines(path)
    assert [len(next(lines)), len(next(lines))] == [MAX_BYTES, MAX_BYTES]
    with pytest.raises(ValidationError, match=":3: the line is over the limit"):
        next(lines)


def test_an_error_survives_the_trip_to_another_process(tmp_path):
    with pytest.raises(ValidationError) as caught:
        read_text(tmp_path / "gone")
    assert pickle.loads(pickle.dumps(caught.value)).faults == caught.value.faults
