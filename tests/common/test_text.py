import pytest

from asdpool import AsdpoolError
from asdpool.common.files import read_text

# Too short or too odd for a guess by language.
WESTERN = [
    "",
    "Ñ",
    "ÄÖÜ\n",
    "°C\n",
    "path;label\nLüfter.wav;0\n",
    "0.5,1\n",
    "a.wav\n" * 900 + "é",
]
OTHERS = ["Ã©;0\n", "path\n正常/ポンプ一.wav\n", "path\nшлиф😀.wav\n"]
OTHERS += ["path,label\n" + "".join(f"шлиф/{n:04}.wav,{n % 2}\n" for n in range(30))]


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "file").write_bytes(data)
        return read_text(tmp_path / "file")

    return read


@pytest.mark.parametrize(
    "encoding",
    ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"],
)
def test_every_promised_encoding_gives_the_text(read, encoding):
    for text in WESTERN if encoding == "cp1252" else WESTERN + OTHERS:
        assert read(text.encode(encoding)) == text
        assert read(f"{text}\x1a".replace("\n", "\r\n").encode(encoding)) == text


@pytest.mark.parametrize(
    "data",
    [
        b"path,label\na.wav,0\n\0",
        "path,label\nあ、.wav,0\n".encode("shift_jis"),
        b"\xef\xbb\xbfpath\nL\xfcfter.wav\n",
        "path,label\n".encode("utf-16")[:-1],
        "path,label\n".encode("utf-32-le"),
    ],
)
def test_anything_else_is_refused(read, data):
    with pytest.raises(AsdpoolError, match="is not text"):
        read(data)
