"""The page of the Python API. `PUBLIC` decides which members of a class are promised to users."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, get_origin

import duologue
from docs.generate.source import MISSING, link, member_doc, paragraphs, table

# Every name in `duologue.__all__`, in the page's order, with its public members.
PUBLIC = {
    "run": "",
    "open_run": "",
    "compare": "",
    "Run": "__getitem__ scan counts info path",
    "Turn": "number seat view moves seed status actions state "
    "ask_model ask sample simulate score note",
    "Future": "moves new_moves is_over is_own_turn",
    "View": "scenario participants",
    "Move": "turn seat action_type argument text",
    "Game": "dimensions players rules goal movers actions step scores draw_task Task read_task "
    "start status check describe ending outcomes imagine max_turns",
    "Choice": "help argument to",
    "Finished": "view moves dimensions seed ask_model",
    "Score": "",
    "Rollout": "prompt reply row seat move episode score ask",
    "JobKind": "units Settings tables summary name settings tasks policies config",
    "Settings": "",
    "UnitContext": "play branch score ask add_row seed",
    "Task": "id names scenario",
    "Policy": "name",
    "Episode": "task moves",
    "Session": "tasks policies play start step branch score add_policy usage save close "
    "aplay astep ascore",
    "SessionEpisode": "task moves num_turns policies is_over stop_reason id is_edited "
    "thoughts notes",
    "Verdict": "reasoning overall judge",
    "DuologueError": "",
    "InputError": "",
    "RunError": "",
}
# The classes that users call themselves. They are given the others, or extend them.
CONSTRUCTED = ("Choice", "Session")


def page() -> Iterator[str]:
    yield "# Python API"
    yield (
        "Import these names from `duologue`. Only the names and members on this page are public, "
        "and anything else may change. Messages go to the standard logger named `duologue`."
    )
    yield ", ".join(link(_heading(name)) for name in PUBLIC)
    for name in sorted(duologue.__all__, key=list(PUBLIC).index):
        value = getattr(duologue, name)
        yield f"## {_heading(name)}"
        if inspect.isfunction(value) or name in CONSTRUCTED:
            yield f"`{_call(f'duologue.{name}', value)}`"
        yield from paragraphs(value.__doc__) or [MISSING]
        if members := PUBLIC[name].split():
            rows = [(_usage(value, one), member_doc(value, one) or MISSING) for one in members]
            yield table(("Member", "Meaning"), rows)


def _heading(name: str) -> str:
    """A function's has the package too, or `run` and `Run` would share an anchor."""
    return f"`duologue.{name}`" if name.islower() else f"`{name}`"


def _usage(cls: type, name: str) -> str:
    if name == "__getitem__":
        return f"`{cls.__name__.lower()}[name]`"
    member = getattr(cls, name, None)
    if not inspect.isfunction(member):
        return f"`{name}`"
    returned = get_origin(inspect.signature(member).return_annotation)
    is_awaited = inspect.iscoroutinefunction(member) or hasattr(returned, "__await__")
    return f"`{'await ' * is_awaited}{_call(name, member)}`"


def _call(name: str, function: Callable[..., Any]) -> str:
    """Its signature without `self` and without types, which the docstrings give in words."""
    parameters = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return f"{name}{inspect.Signature(bare)}"
