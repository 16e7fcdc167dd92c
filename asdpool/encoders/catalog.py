"""What is known about the built-in encoders without loading them. No torch."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Download:
    """A file at a fixed address, and the id that git gives to its content."""

    url: str
    git_blob_sha1: str
    other_ids: tuple[str, ...] = ()  # of the official files that are never downloaded


@dataclass(frozen=True, kw_only=True)
class WeightSource:
    """Where an encoder's official weights come from."""

    files: tuple[str, ...]  # the official names, the preferred one first
    page: str  # where a person can fetch the first of them
    hub_repo: str | None = None
    revision: str | None = None  # the hub's commit, so that a later upload changes no frames
    sha256: str | None = None  # of the first file, where it can be neither downloaded nor pinned
    download: Download | None = None


@dataclass(frozen=True)
class View:
    """A layer that is used beside the encoder's other views, with its poolings in preset robust.

    `subject` is what an alarm's reason says has changed when this view decides.
    """

    name: str
    poolings: tuple[str, ...] = ("mean", "max")
    subject: Literal["sound", "rhythm"] = "sound"


@dataclass(frozen=True, kw_only=True)
class BuiltIn:
    """An encoder as its makers published it."""

    name: str
    factory: str  # "module:class" in this package, or in `networks` if it has weights
    sample_rate: int
    hop: int  # samples from one time step to the next
    bands: int
    channels: int
    layers: int | None = None
    views: tuple[View, ...] = ()
    licence: str
    weights: WeightSource | None = None
    further_values: float = 0.0  # per second, in the layers that are extracted beside the first

    @property
    def frame_rate(self) -> float:
        """Time steps per second."""
        return self.sample_rate / self.hop

    @property
    def bytes_per_hour(self) -> float:
        """The size of the float32 frames of an hour of audio."""
        return 3600 * (self.frame_rate * self.bands * self.channels + self.further_values) * 4


def _on_hub(repo: str, *other_files: str, revision: str | None = None) -> WeightSource:
    return WeightSource(
        files=("model.safetensors", *other_files),
        page=f"https://huggingface.co/{repo}" + (f"/tree/{revision}" if revision else ""),
        hub_repo=repo,
        revision=revision,
    )


def _eat(name: str, repo: str, channels: int, layers: int, revision: str | None = None) -> BuiltIn:
    return BuiltIn(
        name=name,
        factory="eat:Eat",
        sample_rate=16_000,
        hop=2560,
        bands=8,
        channels=channels,
        layers=layers,
        licence="MIT",
        weights=_on_hub(repo, revision=revision),
    )


_OPENL3_FILE = "torchopenl3_mel128_env_512.pth.tar"
_OPENL3_PAGE = "https://github.com/torchopenl3/torchopenl3-models"

# Both are as several other projects record them.
_BEATS_SHA256 = "8d1b234032a9ccff353612dc6c20982346dc2968b205b79d97303eb5e77bfb34"
_EAT_LARGE_REVISION = "1109aaae544915a2b82182c643c1894b1b4d9f27"

_ENCODERS = (
    BuiltIn(
        name="logmel",
        factory="logmel:LogMel",
        sample_rate=16_000,
        hop=512,
        bands=8,
        channels=16,
        licence="MIT",
    ),
    BuiltIn(
        name="spectra",
        factory="spectra:Spectra",
        sample_rate=16_000,
        hop=512,
        bands=8,
        channels=16,
        layers=4,
        views=(
            View("mel"),
            View("fine", ("mean",)),
            View("fast", ("max",)),
            View("modulation", ("mean",), "rhythm"),
        ),
        licence="MIT",
        further_values=8 * (256 / 10 + 4 * 250 + 14 / 10),
    ),
    BuiltIn(
        name="beats",
        factory="beats:Beats",
        sample_rate=16_000,
        hop=2560,
        bands=8,
        channels=768,
        layers=12,
        licence="MIT",
        weights=WeightSource(
            files=("BEATs_iter3.pt",),
            page="the Iter3 row of https://github.com/microsoft/unilm/tree/master/beats",
            sha256=_BEATS_SHA256,
        ),
    ),
    _eat("eat-large", "worstchan/EAT-large_epoch20_pretrain", 1024, 24, _EAT_LARGE_REVISION),
    _eat("eat-base", "worstchan/EAT-base_epoch30_pretrain", 768, 12),
    BuiltIn(
        name="dasheng",
        factory="dasheng:Dasheng",
        sample_rate=16_000,
        hop=640,
        bands=1,
        channels=768,
        layers=12,
        licence="Apache-2.0",
        weights=_on_hub("mispeech/dasheng-base", "dasheng_base.pt"),
    ),
    BuiltIn(
        name="openl3",
        factory="openl3:OpenL3",
        sample_rate=48_000,
        hop=4800,
        bands=1,
        channels=512,
        licence="CC BY 4.0",
        weights=WeightSource(
            files=(
                _OPENL3_FILE,
                "openl3_audio_mel128_env-v0_4_0.h5.gz",
                "openl3_audio_mel128_env.h5",
            ),
            page=_OPENL3_PAGE,
            download=Download(
                url=f"{_OPENL3_PAGE}/raw/master/{_OPENL3_FILE}",
                git_blob_sha1="0bd0f509b478fd015f5ff44fc260b3248d03307d",
                other_ids=("8c3dfee140f7776373841e5938a3e76c54f28942",),  # the makers' .h5.gz
            ),
        ),
    ),
)

BUILT_IN = {encoder.name: encoder for encoder in _ENCODERS}
