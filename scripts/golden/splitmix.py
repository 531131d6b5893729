"""common/rng.h, so that a reference can be given what kvstress draws."""

import math

MASK = 2**64 - 1


class Rng:
    def __init__(self, state: int) -> None:
        self.state = state

    def next(self) -> int:
        z = self.state = (self.state + 0x9E3779B97F4A7C15) & MASK
        z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & MASK
        z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & MASK
        return z ^ (z >> 31)

    def derive(self, *coordinates: int | str) -> "Rng":
        rng = self
        for each in coordinates:
            for number in [len(each), *each.encode()] if isinstance(each, str) else [each]:
                rng = Rng(Rng(Rng(rng.state).next() ^ number).next())
        return rng

    def below(self, count: int) -> int:
        while (draw := self.next()) < 2**64 % count:
            pass
        return draw % count

    def gaussian(self) -> float:
        u, v = ((self.next() >> 11) / 2**53 for _ in range(2))
        return math.sqrt(-2 * math.log(1 - u)) * math.cos(2 * math.pi * v)
