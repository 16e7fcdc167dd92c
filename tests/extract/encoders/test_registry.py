import re
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from asdpool.cli.encoders import encoders
from asdpool.encoders.catalog import BUILT_IN
from asdpool.extract import load_encoder
from tests.extract.encoders.tiny import refusal

PLUGIN = """
import numpy as np
from asdpool.extract import Encoder, EncoderInfo

class Loudness(Encoder):
    min_samples = 1600

    def __init__(self, options):
        self.info = EncoderInfo(
            name="loudness", sample_rate=16_000, bands=1, channels=1, frame_rate=10.0
        )

    def encode(self, waves):
        blocks = waves[:, : waves.shape[1] // 1600 * 1600].reshape(len(waves), -1, 1, 1600)
        return np.abs(blocks).mean(3, keepdims=True)
"""
ENTRY_POINTS = """
[asdpool.encoders]
loudness = loudness_plugin:Loudness
logmel = loudness_plugin:Loudness
broken = a_module_that_is_not_there:Encoder
wrong = builtins:repr
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (tmp_path / "loudness_plugin.py").write_text(PLUGIN)
    metadata = tmp_path / "loudness-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: loudness\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)


def listing():
    lines = CliRunner().invoke(encoders, catch_exceptions=False).stdout.splitlines()
    return {cells[0]: cells[1:] for cells in (re.split(" {2,}", line.strip()) for line in lines)}


def test_another_package_adds_an_encoder_but_replaces_none(plugin):
    assert load_encoder("loudness").embed(np.full(3300, -0.5), 16_000).tolist() == [[[0.5]]] * 2
    assert load_encoder("logmel").info.name == "logmel"
    assert load_encoder("loudness").info.settings == {}  # as the caches made with it record
    assert listing()["loudness"][-1] == "from loudness_plugin"


def test_unknown_and_broken_encoders(plugin):
    assert "openl3, hf:<id or folder>, broken, loudness, wrong, or load" in refusal("beets")
    assert "cannot be loaded" in refusal("broken")
    assert "must return" in refusal("wrong")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("beats", "torch", "torch"), ("hf:a/b", "transformers", "hf"), ("hf:a/b", "torch", "hf")],
)
def test_a_missing_extra_says_what_to_install(no_weights, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"[{extra}]" in refusal(name)


def test_the_listing(no_weights):
    rows = listing()
    assert rows["beats"][:5] == ["16 kHz", "6.25", "8 x 768", "553 MB", "MIT"]
    assert rows["beats"][5].startswith("absent")
    (no_weights / "beats").mkdir(parents=True)
    (no_weights / "beats" / "BEATs_iter3.pt").touch()
    assert listing()["beats"][5] == "present"


def test_the_listing_without_the_extra(no_weights, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert listing()["dasheng"][5].endswith("needs the [torch] extra")


def test_logmel_is_listed_as_it_loads():
    info, listed = load_encoder().info, BUILT_IN["logmel"]
    for field in ("sample_rate", "frame_rate", "bands", "channels"):
        assert getattr(info, field) == getattr(listed, field)


def test_listing_and_logmel_import_no_torch(no_weights):
    program = (
        "import sys; from asdpool.cli.encoders import encoders; "
        "from asdpool.extract import load_encoder; "
        "encoders([], standalone_mode=False); load_encoder(); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
