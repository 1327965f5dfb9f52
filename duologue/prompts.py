"""The Jinja templates that every prompt comes from, and a user's replacements for them."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from jinja2 import nodes
from jinja2.meta import find_referenced_templates, find_undeclared_variables
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from msgspec import Struct

from duologue import registry
from duologue.core.views import View
from duologue.errors import Failure, InputError, suggest
from duologue.files import is_stray, read_text, suffix_of, user_path
from duologue.memo import memoized

# For the reference: what each template is given.
VARIABLES = {
    "agents/NAME.j2": "`view`, `history`, `name`, `seat`, `turn`, `action_types`, `thought`, and "
    "`tail`, which is guidance for this turn. A game adds `observation`, with `status` and "
    "`actions`. Leaving out a thought or guidance is an error.",
    "thoughts/KIND.j2": "The same, with `second_order` in place of `thought`.",
    "judges/NAME.j2": "`view`, `history`, `dimensions` (each with `name`, `low`, `high` and "
    "`rubric`) and `seats` (pairs of reply key and name). Those in `expected/` also get `scales`, "
    "with a `key` and `letters` for each dimension's name.",
    "also/strategy.j2": "`text`, which is the strategy.",
    "also/opro.j2": "`whole_persona` and `rated` (pairs of text and score).",
    "also/evoprompt.j2": "`whole_persona` and `parents`.",
    "also/promptbreeder.j2": "`whole_persona`, `text` and `directive` (a random number).",
    "also/dynamic.j2": "`persona`, `history`, `best` (pairs of text and reward) and `worst` (one "
    "such pair).",
    "dimensions/NAME.j2": "None. It is the rubric of a built-in dimension.",
    "retry.j2": "`reply`, `error` and `wants_json`. It is appended after a rejected reply.",
    "schema.j2": "`schema`. It is appended if an endpoint cannot enforce the schema.",
}
BUILT_IN = Path(__file__).parent / "templates"
# Any question may need these two.
COMMON = ("retry.j2", "schema.j2")
# A template that one of these folders lacks is taken from the next, and so are its includes.
_FALLBACKS = {"games/": "groups/", "groups/": ""}
# For each template. It is more than the seats that one actor has in play, and takes about 10 MB.
MAX_CACHED_VIEWS = 2048
# Jinja drops a line that holds only a tag, unless spaces follow the tag.
_SPACES_AFTER_A_LONE_TAG = re.compile(r"^([ \t]*+\{[%#](?:(?![%#]\}).)*+[%#]\})[ \t]+$", re.M)

Render = Callable[[Context], Iterator[str]]


def read_templates(folder: Path, built_in: Collection[str] = ()) -> dict[str, str]:
    """A file that has a built-in template's name in another letter case gets that name."""
    paths: dict[str, Path] = {}
    for path in sorted(folder.rglob("*")) if os.path.isdir(folder) else ():
        relative = path.relative_to(folder)
        if suffix_of(path) != ".j2" or any(map(is_stray, relative.parts)):
            continue
        name = re.sub(r"(?i)\.j2(\.txt)?$", ".j2", relative.as_posix().replace("\\", "/"))
        name = name.lower() if name.lower() in built_in else name
        if paths.setdefault(name, path) != path:
            raise InputError(f"prompts: {paths[name]} and {path} are both {name}. Keep one.")
    return {name: _SPACES_AFTER_A_LONE_TAG.sub(r"\1", read_text(paths[name])) for name in paths}


def _with_texts_joined(parts: Iterable[Any]) -> list[Any]:
    joined: list[Any] = []
    for part in parts:
        if isinstance(part, nodes.TemplateData) and joined and type(joined[-1]) is type(part):
            joined[-1].data += part.data
        else:
            joined.append(part)
    return joined


@cache
def _built_in_templates() -> dict[str, str]:
    folders = (BUILT_IN, *(one / "templates" for one in registry.folders()))
    return {name: text for folder in folders for name, text in read_templates(folder).items()}


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Our records' fields are safe, and checking each one is slow."""
        if isinstance(obj, Struct) and attribute in obj.__struct_fields__:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def make_globals(self, d: MutableMapping[str, Any] | None) -> MutableMapping[str, Any]:
        """Jinja's own is a ChainMap, which is slow to copy for each template and include."""
        return {**self.globals, **(d or {})}

    def join_path(self, template: str, parent: str) -> str:
        return _folder_of(parent) + template


class _Loader(jinja2.FunctionLoader):
    def load(self, environment: jinja2.Environment, name: str, globals: Any = None) -> Any:
        """A template that reads only the view, such as `scene.j2`, is the same in every turn.

        A user's template may not be, since it can draw at random.
        """
        template = super().load(environment, name, globals)
        source = self.get_source(environment, name)[0]
        if source in _built_in_templates().values():
            tree = environment.parse(source)
            if find_undeclared_variables(tree) == {"view"} and not tree.find(nodes.Include):
                template.root_render_func = _cached_by_view(template.root_render_func)
        return template


def _cached_by_view(render: Render) -> Render:
    texts: dict[bytes, str] = {}

    def cached(context: Context) -> Iterator[str]:
        if type(view := context.resolve_or_missing("view")) is not View:
            yield from render(context)
            return
        if (text := texts.get(key := msgspec.msgpack.encode(view))) is None:
            if len(texts) >= MAX_CACHED_VIEWS:
                texts.clear()
            text = texts[key] = "".join(render(context))
        yield text

    return cached


def _folder_of(name: str) -> str:
    return next((folder for folder in _FALLBACKS if name.startswith(folder)), "")


class Prompts:
    """A set of templates by name. They run in a sandbox, since run folders carry them around."""

    def __init__(
        self, sources: Mapping[str, str], origins: Mapping[str, str] | None = None
    ) -> None:
        self.sources = dict(sources)
        self.origins = dict(origins or {})
        self._schema_notes: dict[str, str] = {}
        self._jinja = _Sandbox(
            loader=_Loader(lambda name: self.sources.get(self.resolve(name))),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
            cache_size=-1,  # A plain dict, where the default takes a lock for each include.
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Prompts, (self.sources, self.origins)

    @classmethod
    def load(cls, folder: str | None = None) -> "Prompts":
        """The built-in templates, each replaced by the file of the same name in `folder`."""
        return memoized(("prompts", folder), lambda: cls._read(folder))

    @classmethod
    def _read(cls, folder: str | None) -> "Prompts":
        built_in = dict(_built_in_templates())
        own = read_templates(user_path(folder), built_in) if folder else {}
        if folder and not own:
            raise InputError(
                f"prompts: '{folder}' is not a folder with .j2 files in it. "
                f"`duologue prompts {folder}` writes the built-in ones there."
            )
        origins = {name: f"{folder}/{name}" for name in own}
        return cls(built_in | own, origins)

    def resolve(self, name: str) -> str:
        """The template that is used for this name, such as `scene.j2` for `groups/scene.j2`."""
        while name not in self.sources and (folder := _folder_of(name)):
            name = _FALLBACKS[folder] + name.removeprefix(folder)
        return name

    def render(self, template: str, /, **variables: Any) -> str:
        try:
            return self._jinja.get_template(template).render(variables).strip()
        except Exception as error:  # A user's template can raise anything.
            template = self.resolve(template)
            given = ", ".join(variables) or "no variables"
            detail = f"{self.origins.get(template, template)}: {error}. It is given {given}."
            raise Failure("template_error", detail) from None

    def schema_note(self, schema: str) -> str:
        if not schema:
            return ""
        if schema not in self._schema_notes:
            self._schema_notes[schema] = "\n\n" + self.render("schema.j2", schema=schema)
        return self._schema_notes[schema]

    def used_by(self, templates: Iterable[str], folders: Iterable[str] = ("",)) -> dict[str, str]:
        """The source of these templates, of the common ones and of all that they include.

        `folders` are the `template_folder` of each kind of task that they are used for.
        """
        used: dict[str, str] = {}
        pending = [(*pair, "prompts") for pair in product(folders, templates)]
        pending += [("", name, "prompts") for name in COMMON]
        seen = set()
        while pending:
            folder, wanted, wanted_by = pending.pop()
            if (name := self.resolve(folder + wanted)) not in self.sources:
                raise InputError(
                    f"{wanted_by}: no template '{name}'. {suggest(name, self.sources)}"
                )
            if (folder, name) not in seen:
                seen.add((folder, name))
                used[name], origin = self.sources[name], self.origins.get(name, name)
                pending += [(folder, other, origin) for other in self._includes(name)]
        return dict(sorted(used.items()))

    def renders_like(self, name: str, source: str, beside: Iterable[str]) -> bool:
        """Whether the template gives the same prompts as `source` would, for any variables.

        Comments and the layout inside tags are not in the parsed form that is compared.
        `beside` names the templates that may include it.
        """
        is_included = any(
            name.removeprefix(_folder_of(name)) in self._includes(other) for other in beside
        )
        forms = []
        for text in (self.sources[name], source):
            tree = self._jinja.parse(text)
            for output in tree.find_all(nodes.Output):
                output.nodes = _with_texts_joined(output.nodes)
            if not is_included and tree.body and isinstance(last := tree.body[-1], nodes.Output):
                # A comment on the last line leaves a line end, which `render` strips.
                ending = _with_texts_joined([*last.nodes, nodes.TemplateData("")])
                ending[-1].data = ending[-1].data.rstrip()
                last.nodes = ending
            forms.append(tree)
        return forms[0] == forms[1]

    def _includes(self, name: str) -> list[str]:
        return memoized(("includes", self, name), lambda: self._find_includes(name))

    def _find_includes(self, name: str) -> list[str]:
        origin = self.origins.get(name, name)
        try:
            names = list(find_referenced_templates(self._jinja.parse(self.sources[name])))
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{origin}, line {error.lineno}: {error.message}") from None
        except RecursionError:
            raise InputError(f"{origin}: nested too deeply. Flatten it.") from None
        if None in names:
            raise InputError(f"{origin}: include templates by a fixed name, not by a variable.")
        return [included for included in names if included]
