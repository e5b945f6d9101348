"""Importing word2vec, GloVe and fastText files."""

import gzip
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

GLOVE = b"the 0.5 -1.25\n7 3 4e-2\ncaf\xc3\xa9 -0 1E3\n"
TOKENS = [b"the", b"7", b"caf\xc3\xa9"]
ROWS = [[0.5, -1.25], [3, 4e-2], [-0.0, 1e3]]


def binary(tokens, rows, end=b"\n"):
    rows = np.asarray(rows, "<f4")
    body = b"".join(t + b" " + row.tobytes() + end for t, row in zip(tokens, rows, strict=True))
    return b"%d %d\n" % rows.shape + body


def check(ctl, content, tokens, rows, *flags):
    Path("words.npy").write_bytes(content)
    done = ctl.run("import", "t", "words.npy", *flags)
    assert_array_equal(ctl.service.scan().view("u4"), np.asarray(rows, "f4").view("u4"))
    assert Path("t.vocab").read_bytes().split(b"\n") == [*tokens, b""]
    assert sorted(os.listdir()) == ["t.vocab", "words.npy"]
    return done


SAVED = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "cr": lambda text: text.replace(b"\n", b"\r"),
    "bom": lambda text: b"\xef\xbb\xbf" + text,
    "tabs": lambda text: text.replace(b" ", b"\t"),
    "aligned": lambda text: b"  " + text.replace(b" ", b"   ").replace(b"\n", b"\n  "),
    "trailing blanks": lambda text: text.replace(b"\n", b" \t\r\n"),
    "blank lines": lambda text: b"\n" + text.replace(b"\n", b"\n \n\n"),
    "no last newline": lambda text: text[:-1],
    "plus signs": lambda text: text.replace(b" 0.5", b" +.5"),
}


@pytest.mark.parametrize("header", [b"", b"3 2\n"])
@pytest.mark.parametrize("how", SAVED)
def test_text_as_people_save_it(ctl, header, how):
    check(ctl, SAVED[how](header + GLOVE), TOKENS, ROWS)


@pytest.mark.parametrize("header", [b"", b"8 2\n"])
def test_tokens_are_bytes(ctl, header):
    tokens = [b"a b", b"\xc2\xa0", b"clich\xe9s", b". . .", b"\xc2\x85", b" ", b"\x01", b"a b"]
    text = b"".join(b"%s %d 2\n" % (token, i) for i, token in enumerate(tokens))
    assert check(ctl, header + text, tokens, [[i, 2] for i in range(8)]).stderr == ""


def test_a_token_that_ends_in_a_number(ctl):
    done = check(ctl, b"a 1 2\nroute 66 3 4\n", [b"a", b"route 66"], [[1, 2], [3, 4]])
    assert 'line 2: "route 66"' in done.stderr


def test_dim_settles_doubt(ctl):
    check(ctl, b"0.5 6 1 2\nb 7 3 4\n", [b"0.5 6", b"b 7"], [[1, 2], [3, 4]], "--dim=2")


def test_numbers_are_rounded_once(ctl):
    text = b"a 1e-60 -1e-999 1e-45 3.4028235e38 1.00000005960464477539062500000001\n"
    check(ctl, text, [b"a"], [[0, -0.0, 1e-45, 3.4028235e38, 1 + 2**-23]])


@pytest.mark.parametrize("end", [b"", b"\n"])
@pytest.mark.parametrize("first", [b"\n\n \r", b"\xcd\xcc\xcc\x3d", b"1 2\0"])
def test_binary_whose_values_look_like_separators(ctl, first, end):
    rows = [[struct.unpack("<f", first)[0], 0.1], [0.2, 0.3]]
    tokens = [b"\xc2\xa0", b"clich\xe9s"]
    check(ctl, binary(tokens, rows, end), tokens, rows)


@pytest.mark.parametrize("form", ["text", "binary"])
def test_files_of_several_buffers(ctl, form):
    rows = np.random.default_rng(0).integers(-999, 999, (25000, 50)) / 8
    tokens = [b"w%d" % i for i in range(len(rows))]
    line = b"%s" + b" %g" * 50 + b"\r\n"
    text = b"".join(line % (token, *row) for token, row in zip(tokens, rows.tolist(), strict=True))
    check(ctl, text if form == "text" else binary(tokens, rows), tokens, rows)


BAD = {
    "fewer rows": (b"4 2\n" + GLOVE, "promises 4 rows, but it ends after 3"),
    "far fewer rows": (b"4000000000 2\n" + GLOVE, "promises 4000000000 rows"),
    "more rows": (b"2 2\n" + GLOVE, "line 4: its header promises 2 rows, but more"),
    "no rows": (b"0 2\n", "0 x 2"),
    "short row": (b"a 1 2\r\n\r\nb 1\r\n", "line 3: a token and 2 values are needed"),
    "short first row": (b"a 1\nb 1 2\nc 1 2\n", "--dim=1"),
    "wrong dim": (b"3 1\n" + GLOVE, "--dim=1"),
    "no token": (b"a 1 2\n3 4\n", "line 2: a token and 2 values"),
    "no tokens": (b"0 0 0\n0.5 1 2\n0.25 3 4\n", ".npy"),
    "word": (GLOVE + b"x 1 two\n", 'line 4: "two" is not a number'),
    "nan": (GLOVE + b"x nan 1\n", 'line 4: "nan" is not a finite'),
    "overflow": (GLOVE + b"x 1 1e39\n", 'line 4: "1e39" is not a finite'),
    # Each row of this one is just as long as a binary one.
    "decimal commas": (b"2 2\n\xc3\xa9 1,5 2,25\nb 3,5 4,25\n", "decimal point"),
    "csv": (GLOVE.replace(b" ", b","), "spaces or tabs"),
    "prose": (b"Hello there\n", "not safetensors, .npy or word vectors"),
    "endless line": (b"x" * 600_000, "line 1 is longer"),
    "utf-16": (GLOVE.decode().encode("utf-16"), "UTF-16"),
    "utf-16 unmarked": (GLOVE.decode().encode("utf-16-le"), "UTF-16"),
    "gzip": (gzip.compress(GLOVE), "gzip"),
    "fasttext model": (struct.pack("<4i", 793712314, 12, 5, 5), ".vec"),
    "binary cut": (binary(TOKENS, ROWS)[:-3], "offset 28, read as word2vec binary"),
    "binary more rows": (b"2" + binary(TOKENS, ROWS)[1:], "but more follow"),
    "binary nan": (binary([b"a"], [[1, np.nan]]), '"a" is not a finite'),
    "binary newline": (binary([b"a", b"b\nc"], ROWS[:2]), "a token should start here"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_file(ctl, name):
    content, cause = BAD[name]
    Path("bad").write_bytes(content)
    ctl.refuses("import", "t", "bad", saying=["bad: ", cause])


def test_the_vocabulary_clobbers_nothing(ctl):
    Path("words").write_bytes(GLOVE)
    Path("t.vocab").write_text("mine")
    Path("link").symlink_to("words")
    command = ["import", "t", "words"]
    ctl.refuses(*command, saying=["t.vocab exists", "--vocabulary", "--overwrite"])
    ctl.refuses(*command, "--vocabulary=link", "--overwrite", saying=["being imported"])
    ctl.refuses(*command, "--vocabulary=.", "--overwrite", saying=["not a regular file"])
    ctl.refuses(*command, "--vocabulary=absent/v", saying=["cannot write absent/v"])
    ctl(*command, "--vocabulary=v")
    ctl.refuses(*command, "--overwrite", saying=["--replace"])
    ctl(*command, "--overwrite", "--replace")
    assert Path("t.vocab").read_bytes() == Path("v").read_bytes() == b"the\n7\ncaf\xc3\xa9\n"
