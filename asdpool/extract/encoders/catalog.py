"""What is known about the built-in encoders without loading them. No torch."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Download:
    """A file at a fixed address, and the id that git gives to its content."""

    url: str
    git_blob_sha1: str


@dataclass(frozen=True, kw_only=True)
class WeightSource:
    """Where an encoder's official weights come from."""

    files: tuple[str, ...]  # the official names, the preferred one first
    page: str  # where a person can fetch the first of them
    hub_repo: str | None = None
    download: Download | None = None


@dataclass(frozen=True, kw_only=True)
class BuiltIn:
    """An encoder as its makers published it."""

    name: str
    factory: str  # "module:class" in this package
    sample_rate: int
    hop: int  # samples from one time step to the next
    bands: int
    channels: int
    layers: int | None = None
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


def _on_hub(repo: str, *other_files: str) -> WeightSource:
    return WeightSource(
        files=("model.safetensors", *other_files),
        page=f"https://huggingface.co/{repo}",
        hub_repo=repo,
    )


def _eat(name: str, repo: str, channels: int, layers: int) -> BuiltIn:
    return BuiltIn(
        name=name,
        factory="eat:Eat",
        sample_rate=16_000,
        hop=2560,
        bands=8,
        channels=channels,
        layers=layers,
        licence="MIT",
        weights=_on_hub(repo),
    )


_OPENL3_FILE = "torchopenl3_mel128_env_512.pth.tar"
_OPENL3_PAGE = "https://github.com/torchopenl3/torchopenl3-models"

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
        ),
    ),
    _eat("eat-large", "worstchan/EAT-large_epoch20_pretrain", 1024, 24),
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
            ),
        ),
    ),
)

BUILT_IN = {encoder.name: encoder for encoder in _ENCODERS}
