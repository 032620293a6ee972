from pathlib import Path

import pytest

from carscope.errors import InputError
from carscope.readers.decoding import as_text, split_lines

PATH = Path("t.csv")
TEXT = "name;city\r\ncafe\u0301;Łódź\n"


@pytest.mark.parametrize("ending", ["", "\x1a", "\0\0"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_unchanged_in_every_encoding_that_names_itself(encoding, ending):
    assert as_text((TEXT + ending).encode(encoding), PATH) == TEXT


def test_a_stated_encoding_is_used_unless_the_file_has_a_mark():
    for saved in ("cp1250", "utf-8-sig", "utf-16"):
        assert as_text("Łódź".encode(saved), PATH, "cp1250") == "Łódź"


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        ("city\nŁódź".encode("cp1250"), None, "Line 2 of t.csv is not utf-8 text"),
        ("a,b\n".encode("utf-16-le"), None, "Line 1 .* NUL"),
        (b"a", "klingon", "Unknown encoding"),
    ],
)
def test_no_other_encoding_is_guessed(content, encoding, message):
    with pytest.raises(InputError, match=message):
        as_text(content, PATH, encoding)


def test_only_line_ends_end_a_line():
    assert split_lines("a\u2028b\x0c\r\nc\rd\n") == ["a\u2028b\x0c", "c", "d", ""]
