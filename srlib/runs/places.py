"""How many workers this machine takes, and which of them gets the next job."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import loky
import torch

from srlib.accel import gpu
from srlib.devices import memory_bytes, usable_cards

BYTES_PER_WORKER = 3 * 2**30
CARD_BYTES_PER_WORKER, MOST_PER_CARD = 4 * 2**30, 4
CONTEXT_BYTES = 2**29  # that each process holds on a card, at work or not
SHARE_FOR_TENSORS = 0.85  # the rest is for the allocator's holes, and for a notebook's own kernel


def cores() -> int:
    """As many as the memory can feed."""
    return max(min(loky.cpu_count(), memory_bytes() // BYTES_PER_WORKER), 1)


def worker_count() -> int:
    """One for each core, or a few for each card: one small job leaves most of a card idle."""
    cards = usable_cards()
    if not cards:
        return cores()
    if not gpu.is_wanted():
        return len(cards)
    fit = min(map(_memory_of, cards)) // CARD_BYTES_PER_WORKER
    return len(cards) * max(min(fit, MOST_PER_CARD, cores() // len(cards)), 1)


def _memory_of(card: int) -> int:
    return torch.cuda.get_device_properties(card).total_memory


class Places:
    """The workers' numbers, dealt out over the `cards`. Jobs share a card only while its memory holds them all."""

    def __init__(self, workers: int, cards: tuple[int, ...]) -> None:
        self.card_of = [cards[place % len(cards)] if cards else None for place in range(workers)]
        self.room: dict[int | None, float] = {None: float("inf")}
        for card in cards:
            self.room[card] = SHARE_FOR_TENSORS * _memory_of(card) - CONTEXT_BYTES * self.card_of.count(card)
        self._taken: dict[int, float] = {}  # the bytes of the job at each busy place
        self._change = threading.Condition()

    @contextmanager
    def one_for(self, needed: float) -> Iterator[int]:
        """Wait for a place with room for this many bytes. A job that is larger than any card gets a whole one."""
        with self._change:
            open_places = self._change.wait_for(lambda: self._open_to(needed))
            place = min(open_places, key=lambda place: len(self._beside(place)))
            self._taken[place] = needed
        try:
            yield place
        finally:
            with self._change:
                del self._taken[place]
                self._change.notify_all()

    def is_shared(self, place: int) -> bool:
        return self.card_of[place] is not None and self.card_of.count(self.card_of[place]) > 1

    def _open_to(self, needed: float) -> list[int]:
        return [
            place
            for place, card in enumerate(self.card_of)
            if place not in self._taken
            and (not self._beside(place) or sum(self._beside(place)) + needed <= self.room[card])
        ]

    def _beside(self, place: int) -> list[float]:
        return [held for other, held in self._taken.items() if self.card_of[other] == self.card_of[place]]
