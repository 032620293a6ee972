from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from carscope.data.readers.decoding import decode
from carscope.errors import InputError

PATH = Path("t.csv")
WESTERN = ["café", "Größe", "1,5", "“€”", "°C", "age", "0"]


@pytest.mark.parametrize("ending", ["", "\n", "é", "\n\x1a", "\n\0\0"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@given(words=st.lists(st.sampled_from(WESTERN), max_size=20))
def test_text_reads_the_same_in_every_encoding(encoding, ending, words):
    text = "name;city\n" + ";".join(words) + ending
    found, assumed = decode(text.encode(encoding), PATH)
    assert found == text.rstrip("\0\x1a")
    assert assumed == (encoding == "cp1252" and not text.isascii())


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file(encoding):
    text = "a,b\n" * 100_000 + "é,1\n"
    assert decode(text.encode(encoding), PATH)[0] == text


def test_a_stated_encoding_is_used_unless_the_file_has_a_mark():
    for saved in ("cp1250", "utf-8-sig", "utf-16"):
        assert decode("Łódź".encode(saved), PATH, "cp1250") == ("Łódź", False)
    with pytest.raises(InputError, match="is not utf-8 text"):
        decode("café au lait".encode("cp1252"), PATH, "utf-8")
