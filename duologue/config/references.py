"""Resolves a config's `${...}` interpolations with OmegaConf, within limits on their size."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from omegaconf import Container, DictConfig, ListConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError, OmegaConfBaseException

from duologue.errors import InputError
from duologue.files import MAX_DEPTH, check_values, too_deep

# OmegaConf takes seconds for this many.
MAX_VALUES = 100_000
# Ten keys that each refer ten times to the one before would expand to ten billion values.
MAX_REFERENCES = 20_000
MAX_REFERRED_CHARS = 1_000_000
# OmegaConf has no limit of its own. It follows every reference through one of these methods.
_FOLLOWING = ("_resolve_node_interpolation", "_evaluate_custom_resolver")


def resolved(data: dict[Any, Any], origin: str, only: str | None = None) -> dict[Any, Any]:
    check_values(data, origin, MAX_VALUES)
    if str(data).count("${") > MAX_REFERENCES:
        raise InputError(f"{origin}: holds over {MAX_REFERENCES:,} references. Use fewer.")
    try:
        tree = OmegaConf.create(data)
        with _limited():
            return {key: _value_at(tree, key, origin) for key in ([only] if only else tree)}
    except RecursionError:
        raise too_deep(origin) from None
    except OmegaConfBaseException as error:
        raise InputError(
            f"{origin}: {error.full_key or 'a key'}: {str(error).splitlines()[0]}. "
            "${...} refers to another key; to keep it as text, write \\${...}."
        ) from None


def _value_at(parent: Any, key: Any, origin: str, depth: int = 0) -> Any:
    """Not `OmegaConf.to_container`, whose cache would expand lists without counting."""
    if depth > 2 * MAX_DEPTH:
        raise too_deep(origin)
    value = "???" if OmegaConf.is_missing(parent, key) else parent[key]
    if isinstance(value, DictConfig):
        return {inner: _value_at(value, inner, origin, depth + 1) for inner in value}
    if isinstance(value, ListConfig):
        return [_value_at(value, index, origin, depth + 1) for index in range(len(value))]
    return value


@contextmanager
def _limited() -> Iterator[None]:
    num_references = num_chars = 0

    def counting(follow: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*arguments: Any, **options: Any) -> Any:
            nonlocal num_references, num_chars
            found = follow(*arguments, **options)
            num_references, num_chars = num_references + 1, num_chars + len(str(found))
            if num_references > MAX_REFERENCES or num_chars > MAX_REFERRED_CHARS:
                raise InterpolationResolutionError(
                    f"References expand beyond the limit of {MAX_REFERENCES:,} references or "
                    f"{MAX_REFERRED_CHARS:,} characters in all. Nest fewer of them"
                )
            return found

        return counted

    with ExitStack() as patches:
        for name in _FOLLOWING:
            patches.enter_context(patch.object(Container, name, counting(getattr(Container, name))))
        yield
