"""Users' encoders: building one, and recording what it declares and which code made it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.common.plugins import UserCode
from asdpool.encoders.base import Encoder, brief
from asdpool.encoders.options import EncoderOptions
from asdpool.encoders.views import view_settings


@dataclass(frozen=True)
class Plugin:
    """The arguments of `register_encoder`. A package's entry point has only the first two."""

    name: str
    make: Callable[[EncoderOptions], Any]
    sample_rate: int | None = None
    hop: int | None = None
    code: UserCode | None = None

    def __call__(self, options: EncoderOptions) -> Encoder:
        if self.code:
            self.code.check_unchanged()
        try:
            encoder = self.make(options)
        except AsdpoolError:
            raise
        except Exception as error:  # users' code can raise anything
            raise AsdpoolError(f"encoder {self.name} cannot be made ({brief(error)})") from error
        if self.sample_rate and self.hop and not isinstance(encoder, Encoder):
            from asdpool.encoders.networks.module import TorchModule

            encoder = TorchModule(self.name, options, self.sample_rate, self.hop, encoder)
        if not isinstance(encoder, Encoder) or not hasattr(encoder, "info"):
            raise AsdpoolError(
                f"encoder {self.name} must return an asdpool.extract.Encoder that has its `info`, "
                "or else be registered with the sample_rate and hop of its torch module"
            )
        info = replace(encoder.info, settings={**encoder.info.settings, **view_settings(encoder)})
        if self.code:
            settings = {**info.settings, "code": self.code.digest}
            info = replace(info, name=self.name, settings=settings)
        encoder.info = info
        return encoder
