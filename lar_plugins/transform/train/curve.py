"""The loss over a run of any length, in bounded memory."""

from dataclasses import dataclass, field

MAX_POINTS = 1000


@dataclass
class Curve:
    points: list[tuple[int, float]] = field(default_factory=list)
    """The iterations whose index is a multiple of the stride, each with its loss."""
    stride: int = 1
    last: tuple[int, float] | None = None

    def add(self, iteration: int, loss: float) -> None:
        self.last = iteration, loss
        if iteration % self.stride == 0:
            self.points.append(self.last)
            if len(self.points) >= MAX_POINTS:
                self.stride *= 2
                self.points = [point for point in self.points if point[0] % self.stride == 0]

    @property
    def series(self) -> list[tuple[int, float]]:
        """The points from the first iteration to the last."""
        return [*self.points, self.last] if self.last and self.last[0] % self.stride else self.points
