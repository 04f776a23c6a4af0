"""What real pictures have suffered, as data: blur, noise and compression. `damaging.py` does it to pixels."""

import re
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

from srlib.errors import SrlibError, require_choice

SHRINKINGS = ("bicubic", "bilinear", "box", "lanczos", "aliased")
LARGEST = {"blur": 4, "noise": 100, "grey_noise": 100, "grain": 4, "sharpen": 5, "jpeg": 100, "webp": 100}
SHARES = ("full_chroma", "clean")
_NUMBER = r"(\d+\.?\d*|\.\d+)"
_AMOUNT = re.compile(rf"{_NUMBER}(?:-{_NUMBER})?(?:@{_NUMBER})?")


@dataclass(frozen=True)
class Amount:
    """With this `chance`, an input gets a strength that is drawn evenly from `low` to `high`."""

    low: float
    high: float
    chance: float = 1.0

    def __str__(self) -> str:
        span = f"{self.low:g}" if self.low == self.high else f"{self.low:g}-{self.high:g}"
        return span if self.chance == 1 else f"{span}@{self.chance:g}"


AmountLike = Amount | float | tuple[float, float] | tuple[float, float, float] | None


@dataclass(frozen=True, kw_only=True)
class Damage:
    """The kinds that are named happen, in this order. An amount is a number, `(low, high)` or `(low, high, chance)`.

    `Damage(noise=8, jpeg=85)` is the text "noise=8,jpeg=85". `Damage.of(True)` is a mix that suits real pictures.
    """

    blur: AmountLike = None  # a Gaussian's σ, in LR pixels
    shrinking: tuple[str, ...] = ("bicubic",)  # each input gets one of these
    noise: AmountLike = None  # σ in 8-bit levels, drawn for each channel
    grey_noise: AmountLike = None  # the same, but equal in all channels
    grain: AmountLike = None  # the σ, in LR pixels, of a blur that makes both noises coarse
    sharpen: AmountLike = None  # an unsharp mask's strength; 1 doubles the finest detail
    jpeg: AmountLike = None  # the quality
    full_chroma: float = 0.0  # the share of JPEGs that are 4:4:4, and not 4:2:0
    webp: AmountLike = None  # the quality
    clean: float = 0.0  # the share of training patches that are spared

    def __post_init__(self) -> None:
        for kind in LARGEST:
            object.__setattr__(self, kind, _amount(kind, getattr(self, kind)))
        for name in SHARES:
            if not (isinstance(share := getattr(self, name), Real) and 0 <= float(share) <= 1):
                raise SrlibError(f"damage: {name} is a share from 0 to 1, not {share!r}")
            object.__setattr__(self, name, float(share))
        shrinking = tuple(self.shrinking) if isinstance(self.shrinking, tuple | list) else (self.shrinking,)
        for name in shrinking or [""]:
            require_choice("shrinking", name, SHRINKINGS)
        object.__setattr__(self, "shrinking", shrinking)
        if self.grain and not (self.noise or self.grey_noise):
            raise SrlibError("damage: grain makes noise coarse, so it needs noise or grey_noise")
        if self.full_chroma and not self.jpeg:
            raise SrlibError("damage: full_chroma is a share of the JPEGs, so it needs jpeg")
        if self.clean == 1 or (shrinking == ("bicubic",) and not self.amounts):
            raise SrlibError("this damage would do nothing: name a kind, as in jpeg=70, or give True for the usual mix")

    @classmethod
    def of(cls, damage: "DamageLike") -> "Damage | None":
        """True is "photo". Text is like "blur=0.5-1@0.3,jpeg=70", or "photo,noise=0-25,webp=off" to change that mix."""
        if damage is None or damage is False:
            return None
        if damage is True:
            return PHOTO
        if isinstance(damage, Damage):
            return damage
        if not isinstance(damage, str):
            raise SrlibError(f"damage is True, a Damage, or text like 'noise=8,jpeg=85', not {damage!r}")
        first, *rest = damage.replace(" ", "").split(",")
        if first == "photo":
            return replace(PHOTO, **_settings(rest))
        return cls(**_settings([first, *rest]))

    @property
    def amounts(self) -> dict[str, Amount]:
        """Of the kinds that are on."""
        return {kind: getattr(self, kind) for kind in LARGEST if getattr(self, kind)}

    def __str__(self) -> str:
        """The text that `of` reads."""
        if self == PHOTO:
            return "photo"
        named = {one.name: getattr(self, one.name) for one in fields(self) if getattr(self, one.name) != one.default}
        if "shrinking" in named:
            named["shrinking"] = "+".join(self.shrinking)
        return ",".join(f"{name}={value}" for name, value in named.items())


DamageLike = Damage | str | bool | None


def _amount(kind: str, given: Any) -> Amount | None:
    if given is None:
        return None
    if isinstance(given, Amount):
        given = given.low, given.high, given.chance
    numbers = given if isinstance(given, tuple | list) else (given, given)
    if len(numbers) not in (2, 3) or not all(isinstance(one, Real) and not isinstance(one, bool) for one in numbers):
        raise SrlibError(f"damage: {kind} is a number, (low, high) or (low, high, chance), not {given!r}")
    amount, least = Amount(*map(float, numbers)), 1 if kind in ("jpeg", "webp") else 0
    if not (least <= amount.low <= amount.high <= LARGEST[kind] and 0 <= amount.chance <= 1):
        raise SrlibError(
            f"damage: {kind} must lie in {least}–{LARGEST[kind]}, with its low end first and a chance in 0–1, "
            f"not {amount}"
        )
    return amount if amount.high and amount.chance else None


def _settings(parts: list[str]) -> dict[str, Any]:
    defaults = {field.name: field.default for field in fields(Damage)}
    settings: dict[str, Any] = {}
    for part in parts:
        name, _, text = part.partition("=")
        require_choice("kind of damage", name, defaults)
        if name in settings:
            raise SrlibError(f"damage: {name} was given twice")
        if text == "off":
            settings[name] = defaults[name]
        elif name == "shrinking":
            settings[name] = tuple(text.split("+"))
        elif name in SHARES and re.fullmatch(_NUMBER, text):
            settings[name] = float(text)
        elif name in LARGEST and (found := _AMOUNT.fullmatch(text)):
            settings[name] = float(found[1]), float(found[2] or found[1]), float(found[3] or 1)
        else:
            raise SrlibError(f"damage: cannot read {part!r}; write it like jpeg=70, noise=2-10@0.5 or clean=0.2")
    return settings


PHOTO = Damage(
    blur=(0.1, 1.0, 0.5),
    shrinking=SHRINKINGS,
    noise=(1, 12, 0.35),
    grey_noise=(1, 10, 0.25),
    grain=(0.4, 0.9, 0.4),
    sharpen=(0.2, 1.2, 0.2),
    jpeg=(30, 95, 0.65),
    full_chroma=0.25,
    webp=(40, 95, 0.15),
    clean=0.15,
)
