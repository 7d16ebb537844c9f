"""The `architecture` option: which of the papers' networks to fit."""

from dataclasses import dataclass

from neaf.spec.errors import OptionError


@dataclass(frozen=True)
class Architecture:
    @classmethod
    def parse(cls, model: str, text: str) -> "Architecture":
        """Read `name=value,name=value`."""
        raise OptionError(f"{model} takes no architecture")
