"""The decorators with which a method declares what it needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ._errors import Error

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Declaration:
    keys: bool = False
    unrotated_keys: bool = False
    values: bool = False
    attention_sums: bool = False
    tokens: bool = False
    queries: int | str = 0
    state: int | str = 0
    budget: bool = False
    head_budgets: bool = False
    entrywise: bool = False
    defaults: dict[str, str] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    biases: bool = False
    # At most one of these.
    rewrite: Callable[..., Any] | None = None
    summarise: Callable[..., Any] | None = None
    decode: Callable[..., Any] | None = None


def _declaring(
    amounts: dict[str, int | str | None], files: str | Iterable[str], **needs: Any
) -> Callable[[Function], Function]:
    declaration = Declaration(
        defaults={key: str(amount) for key, amount in amounts.items() if amount is not None},
        files=(files,) if isinstance(files, str) else tuple(files),
        **needs,
    )

    def declare(function: Function) -> Function:
        function.kvstress_declaration = declaration  # type: ignore[attr-defined]
        return function

    return declare


def _function(name: str, given: Any) -> Any:
    if not callable(given):
        raise Error(f"{name} must be a function, not {given!r}")
    return given


def policy(
    *,
    keys: bool = False,
    unrotated_keys: bool = False,
    values: bool = False,
    attention_sums: bool = False,
    tokens: bool = False,
    queries: int | str = 0,
    state: int | str = 0,
    budget: bool = False,
    head_budgets: bool = False,
    entrywise: bool = False,
    rewrite: Callable[..., Any] | None = None,
    biases: bool = False,
    sinks: int | str | None = None,
    recent: int | str | None = None,
    drop: int | str | None = None,
    files: str | Iterable[str] = (),
) -> Callable[[Function], Function]:
    """Declares what a scoring function needs. Only that is gathered.

    Args:
        keys, unrotated_keys, values, attention_sums, tokens: the `Layer` arrays of those names.
        queries: how many recent tokens' queries, or the name of the parameter that says so.
        state: how many floats it keeps for each entry, or the name of such a parameter.
        budget: it reads `layer.budget`, and so is called once for each of a sweep's budgets.
        head_budgets: it returns `(scores, budgets)`, with a whole number from 1 for each head and a
            sum of at most heads * `layer.budget`. A head's budget wins over its protection. This
            implies `budget`, and needs a single cut.
        entrywise: an entry's score follows from its own key, value, token and position alone.
            Streaming then scores an entry once, in groups that may hold an entry twice.
        rewrite: called with the layer once an eviction is decided. What it leaves in the keys,
            values and biases of the entries that stay goes into the cache. For `explain`, it may
            return [head, entry]: the entry that each was merged into, or -1.
        biases: `layer.biases`, which `rewrite` may set. Each counts as four bytes of state.
        sinks, recent, drop: the defaults of those keys, such as 4 or "B/2".
        files: data that the scores depend on, relative to the policy's file. A change to one counts
            as a change to the source.
    """
    budget = budget or head_budgets
    if entrywise and (attention_sums or queries or state or budget):
        raise Error("entrywise scores cannot depend on attention_sums, queries, state or a budget")
    if rewrite is None and biases:
        raise Error("biases=True needs a function that sets them, as rewrite=")
    if rewrite is not None and not (keys or values or biases):
        raise Error("rewrite needs something to change: keys=True, values=True or biases=True")
    return _declaring(
        {"sinks": sinks, "recent": recent, "drop": drop},
        files,
        keys=keys,
        unrotated_keys=unrotated_keys,
        values=values,
        attention_sums=attention_sums,
        tokens=tokens,
        queries=queries,
        state=state,
        budget=budget,
        head_budgets=head_budgets,
        entrywise=entrywise,
        biases=biases,
        rewrite=None if rewrite is None else _function("rewrite", rewrite),
    )


def selector(
    *,
    summarise: Callable[..., Any],
    page: int = 16,
    dense: int = 0,
    sinks: int | str | None = None,
    recent: int | str | None = None,
    files: str | Iterable[str] = (),
) -> Callable[[Function], Function]:
    """Declares a function that scores pages for one token's queries: [head, query head, page].

    It gets `layer.queries` and `layer.summaries`. Each query reads its highest pages.

    Args:
        summarise: takes keys as [page, entry, dim], and returns [page, number].
        page, dense, sinks, recent: the defaults of those keys.
        files: as for `policy`.
    """
    amounts = {"page": page, "dense": dense, "sinks": sinks, "recent": recent}
    return _declaring(amounts, files, summarise=_function("summarise", summarise))


def encoder(
    *,
    decode: Callable[..., Any],
    keys: bool = False,
    values: bool = False,
    queries: int | str = 0,
    entrywise: bool = False,
    sinks: int | str | None = None,
    recent: int | str | None = None,
    files: str | Iterable[str] = (),
) -> Callable[[Function], Function]:
    """Declares a function that returns the arrays in which it stores keys, values or both.

    Their bytes are the entries' memory, and may be at most `layer.share` of what those took.

    Args:
        decode: takes those arrays, and returns the keys, the values, or a pair of both. Its
            keyword-only parameters become keys.
        keys, values: the parts that it encodes.
        entrywise: it can encode one entry at a time, as regimes without a single cut need.
        queries, sinks, recent, files: as for `policy`. Protected entries are not encoded.
    """
    if not (keys or values):
        raise Error("an encoder needs something to encode: keys=True or values=True")
    return _declaring(
        {"sinks": sinks, "recent": recent},
        files,
        keys=keys,
        values=values,
        queries=queries,
        entrywise=entrywise,
        decode=_function("decode", decode),
    )
