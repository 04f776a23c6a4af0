"""What real pictures have suffered, as data: blur, noise and compression."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Damage:
    @classmethod
    def of(cls, damage: "Damage | str | bool | None") -> "Damage | None":
        if damage:
            raise NotImplementedError
        return None
