"""Where rewards come from."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, create_model, model_validator

from trainers.config.base import Settings, Text, remark
from trainers.config.network import NetworkSettings
from trainers.config.numbers import Fraction, NonNegative


class RewardSignalSettings(Settings):
    gamma: Fraction = 0.99
    strength: float = 1.0
    network_settings: NetworkSettings = Field(default_factory=NetworkSettings)


class IntrinsicSettings(RewardSignalSettings):
    learning_rate: NonNegative = 3e-4

    @model_validator(mode="before")
    @classmethod
    def _rename_encoding_size(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or "encoding_size" not in data:
            return data
        rest = dict(data)
        if (size := rest.pop("encoding_size")) is not None:
            remark(
                "`encoding_size` is obsolete, and counts only where a signal has no "
                "`network_settings`. Write `network_settings: {hidden_units: N}`.",
                "note",
            )
            rest.setdefault("network_settings", {"hidden_units": size})
        return rest


class RNDSettings(IntrinsicSettings):
    learning_rate: NonNegative = 1e-4


class GAILSettings(IntrinsicSettings):
    demo_path: Text
    use_actions: bool = False
    use_vail: bool = False


SIGNALS: dict[str, type[RewardSignalSettings]] = {
    "extrinsic": RewardSignalSettings,
    "curiosity": IntrinsicSettings,
    "rnd": RNDSettings,
    "gail": GAILSettings,
}
_FIELDS: dict[str, Any] = {name: (kind, None) for name, kind in SIGNALS.items()}
_Signals = create_model("Signals", __base__=Settings, **_FIELDS)  # reports all mistakes together


def read_signals(signals: Any) -> Any:
    """Gives each signal its own class. A key with nothing under it turns its signal on."""
    if signals is None:
        signals = {"extrinsic": None}
    if not isinstance(signals, Mapping):
        return signals
    if not signals:
        raise ValueError(f"should name at least one of {', '.join(SIGNALS)}")
    checked = _Signals.model_validate(signals)
    return {name: getattr(checked, name) for name in signals}
