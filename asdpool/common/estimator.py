"""scikit-learn's estimator protocol, without its two-second import."""

import inspect
from typing import Any, ClassVar, Self

from asdpool.common.errors import AsdpoolError


class Estimator:
    """What `clone` and `Pipeline` need. `__init__` must store each argument under its own name."""

    _transformer: ClassVar[bool] = False

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Replace constructor arguments. They take effect at the next `fit`."""
        for name, value in params.items():
            if name not in (known := self.get_params()):
                raise AsdpoolError(f"there is no parameter {name!r}; there are {', '.join(known)}")
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({arguments})"

    def __sklearn_tags__(self) -> Any:
        # Only scikit-learn calls this, so it is already imported.
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags() if self._transformer else None,
            input_tags=InputTags(three_d_array=True),
            requires_fit=not self._transformer,
        )
