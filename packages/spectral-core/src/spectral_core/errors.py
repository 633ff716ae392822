"""What can go wrong, beyond a plain ``ValueError`` for a bad shape or argument."""


class NonFiniteError(ValueError):
    """A matrix holds NaN or infinity.

    ``index`` is its position in the list, if a list was given, and then in its batch.
    """

    def __init__(self, index: tuple[int, ...] = ()) -> None:
        super().__init__(index)
        self.index = index

    def __str__(self) -> str:
        name = f"matrix {list(self.index)}" if self.index else "the matrix"
        return f"{name} holds NaN or infinity"


class ConvergenceError(RuntimeError):
    """An iterative solver ran out of steps before it reached its tolerance."""
