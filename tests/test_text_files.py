"""Users' text files read the same in every encoding that editors and spreadsheets save."""

import codecs

import pytest

from edgebuild.files import open_text, read_text

# The mark that a file starts with, and the encoding of the rest.
UNICODE = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (b"", "utf-16-le"),
]
WINDOWS = (b"", "cp1252")
WESTERN_WORDS = ["x", "é", "café", "µs", "größe", "°C", "€", "“a” \u2013 b…", "ÀÉÎÕÜ", "\xa0\xa0"]
OTHER_WORDS = ["模型", "модель", "\u03bcs", "\u22121", "😊"]
# Statistics go wrong on short texts, on control characters, and on one letter among many digits.
TEXTS = [
    "a: {}",
    "model: {}.onnx\r\n",
    "model: {}.onnx\r\n\n",
    "# coding: koi8-r {}\r",
    "\x1b[0m{} trial: 1, usec: 20, ret: 0\n\x1a",
    "0.123,4.5\n" * 900 + "# {}\n",
]


def read_as_stream(path):
    with open_text(path) as file:
        return file.read()


def read_whole(path):
    return read_text(path, 2**20)


@pytest.fixture(params=[read_whole, read_as_stream])
def read(request, tmp_path):
    def read_bytes(content):
        (tmp_path / "file").write_bytes(content)
        return request.param(tmp_path / "file")

    return read_bytes


@pytest.mark.parametrize(("mark", "encoding"), [*UNICODE, WINDOWS])
def test_text_comes_back_as_it_was_written(read, mark, encoding):
    words = WESTERN_WORDS if encoding == "cp1252" else WESTERN_WORDS + OTHER_WORDS
    texts = [text.format(word) for text in TEXTS for word in words]
    texts += [f"{word},label\n" for word in ("é", "°C", "\xa0")]
    for text in ["", "1", "1\n", *texts]:
        assert read(mark + text.encode(encoding)) == text


@pytest.mark.parametrize(("word", "encoding"), [("модель", "cp1251"), ("模型", "gbk"), ("été", "iso8859-15")])
def test_other_code_pages_are_taken_for_windows_1252(read, word, encoding):
    content = f"trials: 4  # {word}\n".encode(encoding)
    assert read(content) == content.decode("cp1252")


def test_a_table_opens_with_bytes_that_windows_1252_lacks(tmp_path):
    (tmp_path / "file").write_bytes(b"\x80,\x81\n1,2\n")
    assert read_as_stream(tmp_path / "file") == "€,\ufffd\n1,2\n"


@pytest.mark.parametrize(("mark", "encoding"), UNICODE)
@pytest.mark.parametrize("shift", range(4))
def test_a_long_file_may_have_any_character_where_its_start_ends(read, mark, encoding, shift):
    text = "1" * (1 + shift) + "é😊" * 20_000 + "\n"
    assert read(mark + text.encode(encoding)) == text


def test_a_stray_byte_late_in_a_table_spoils_only_itself(tmp_path):
    text = "é\n" + "1,2\n" * 20_000
    (tmp_path / "file").write_bytes(text.encode() + b"# \xe9\n")
    assert read_as_stream(tmp_path / "file") == text + "# \ufffd\n"
