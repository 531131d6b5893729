from collections.abc import Callable, Sequence

version: str
build: str
max_queries: int

def main(words: Sequence[bytes], /) -> int: ...
def call(words: Sequence[bytes], notice: Callable[[str], object], /) -> bytes: ...
def run(
    words: Sequence[bytes],
    notice: Callable[[str], object],
    progress: Callable[[str, int, int, float, float | None], object],
    /,
) -> bytes: ...
