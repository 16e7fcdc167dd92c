"""What is known about the built-in encoders without loading them. No torch."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class WeightSource:
    """Where an encoder's official weights come from."""

    files: tuple[str, ...]  # the official names, the preferred one first
    page: str  # where a person can fetch the first of them
    hub_repo: str | None = None
    revision: str | None = None  # the hub's commit, so that a later upload changes no frames
    sha256: str | None = None  # of the first file, where `hub_repo` is a third party's copy
    url: str | None = None  # of the first file, if it is on no hub
    git_ids: tuple[str, ...] = ()  # of the content at `url`, and then of other official files


@dataclass(frozen=True)
class View:
    """A layer that is used beside the encoder's other views, with its poolings in preset robust.

    `subject` is what an alarm's reason says has changed when this view decides.
    """

    name: str
    poolings: tuple[str, ...] = ("mean", "max")
    subject: Literal["sound", "rhythm"] = "sound"


@dataclass(frozen=True)
class BuiltIn:
    """An encoder as its makers published it."""

    name: str
    factory: str  # "module:class" in this package, or in `networks` if it has weights
    hop: int  # samples from one time step to the next
    bands: int
    channels: int
    layers: int | None = None
    weights: WeightSource | None = None
    sample_rate: int = 16_000
    licence: str = "MIT"
    views: tuple[View, ...] = ()
    further_values: float = 0.0  # per second, in the layers that are extracted beside the first

    @property
    def frame_rate(self) -> float:
        """Time steps per second."""
        return self.sample_rate / self.hop

    @property
    def bytes_per_hour(self) -> float:
        """The size of the float32 frames of an hour of audio."""
        return 3600 * (self.frame_rate * self.bands * self.channels + self.further_values) * 4


def _on_hub(repo: str, *files: str, revision: str | None = None, **more: Any) -> WeightSource:
    page = f"https://huggingface.co/{repo}" + (f"/tree/{revision}" if revision else "")
    files = files or ("model.safetensors",)
    return WeightSource(files=files, page=page, hub_repo=repo, revision=revision, **more)


# BEATs' hash and both revisions are as several other projects record them.
_BEATS = _on_hub(
    "lpepino/beats_ckpts",
    "BEATs_iter3.pt",
    revision="a2ddb6b0411c39942ae144a6414872e14e5a4329",
    sha256="8d1b234032a9ccff353612dc6c20982346dc2968b205b79d97303eb5e77bfb34",
)
_EAT_LARGE = _on_hub(
    "worstchan/EAT-large_epoch20_pretrain", revision="1109aaae544915a2b82182c643c1894b1b4d9f27"
)
_EAT_BASE = _on_hub("worstchan/EAT-base_epoch30_pretrain")
_DASHENG = _on_hub("mispeech/dasheng-base", "model.safetensors", "dasheng_base.pt")
_OPENL3_FILE = "torchopenl3_mel128_env_512.pth.tar"
_OPENL3_PAGE = "https://github.com/torchopenl3/torchopenl3-models"
_OPENL3 = WeightSource(
    files=(_OPENL3_FILE, "openl3_audio_mel128_env-v0_4_0.h5.gz", "openl3_audio_mel128_env.h5"),
    page=_OPENL3_PAGE,
    url=f"{_OPENL3_PAGE}/raw/master/{_OPENL3_FILE}",
    git_ids=(
        "0bd0f509b478fd015f5ff44fc260b3248d03307d",
        "8c3dfee140f7776373841e5938a3e76c54f28942",
    ),
)
_VIEWS = (
    View("mel"),
    View("fine", ("mean",)),
    View("fast", ("max",)),
    View("modulation", ("mean",), "rhythm"),
)
_FURTHER = 8 * (256 / 10 + 4 * 250 + 14 / 10)  # values a second in views 2 to 4

_ENCODERS = (
    # name, factory, hop, bands, channels, layers, weights
    BuiltIn("logmel", "logmel:LogMel", 512, 8, 16),
    BuiltIn("spectra", "spectra:Spectra", 512, 8, 16, 4, views=_VIEWS, further_values=_FURTHER),
    BuiltIn("beats", "beats:Beats", 2560, 8, 768, 12, _BEATS),
    BuiltIn("eat-large", "eat:Eat", 2560, 8, 1024, 24, _EAT_LARGE),
    BuiltIn("eat-base", "eat:Eat", 2560, 8, 768, 12, _EAT_BASE),
    BuiltIn("dasheng", "dasheng:Dasheng", 640, 1, 768, 12, _DASHENG, licence="Apache-2.0"),
    BuiltIn("openl3", "openl3:OpenL3", 4800, 1, 512, None, _OPENL3, 48_000, "CC BY 4.0"),
)

BUILT_IN = {encoder.name: encoder for encoder in _ENCODERS}
