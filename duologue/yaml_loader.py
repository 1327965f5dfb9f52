"""A YAML loader that refuses what would parse, but not as its author meant it."""

import re
from typing import Any

import yaml

MAX_KEYS = 10_000

_NO_BREAK_SPACES = str.maketrans("\xa0\u2007\u202f", "   ")
_TABS_THAT_DO_NOT_INDENT = re.compile(r"(?<=\S) *\t[ \t]*|^[ \t]++$", re.M)
_IN_CURLY_QUOTES = re.compile("[\u201c\u201e\u2018](.*[\u201c\u201d\u2019]|[^\u201d\u2019]*)", re.S)
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_HASH_IN_A_SENTENCE = re.compile(r" #\w")
_TUPLE = re.compile(r"\(([^()]*,[^()]*\)|[^()]*|\(.*\)\))")
# In a config, the values under these keys go to other programs unchecked.
_FREE_FORM = {"extra_body", "engine_kwargs", "chat_template_kwargs", "agent_options", "options"}


class Loader(yaml.SafeLoader):
    """PyYAML's safe loader, with unique keys and fewer implicit types.

    `no`, `007` and `12:30` stay text, `1e-4` is a number, and `None` is null. For a config, whose
    values have stricter rules, `config_key` is the dotted key that the text sets, or "" for all.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def __init__(self, text: str, config_key: str | None = None) -> None:
        super().__init__(text)
        self._is_config = config_key is not None
        self._keys = (config_key or "").split(".")
        self._written = self.buffer
        spaced = text.translate(_NO_BREAK_SPACES)
        self.buffer = _TABS_THAT_DO_NOT_INDENT.sub(lambda run: " " * len(run[0]), spaced) + "\0"

    def prefix(self, length: int = 1) -> str:
        """The layout is read with plain spaces, and the values as they were written."""
        return self._written[self.pointer : self.pointer + length]

    def compose_node(self, parent: Any, index: Any) -> Any:
        depth = len(self._keys)
        self._keys += index.value.split(".") if isinstance(index, yaml.ScalarNode) else []
        node = super().compose_node(parent, index)
        if isinstance(node, yaml.ScalarNode) and not node.style:
            self._check_unquoted(node)
            is_key = isinstance(parent, yaml.MappingNode) and index is None
            if self._is_config and not is_key:
                self._check_config_value(node)
        del self._keys[depth:]
        return node

    def _check_unquoted(self, node: yaml.ScalarNode) -> None:
        text, is_a_sentence = node.value, " " in node.value
        if _IN_CURLY_QUOTES.fullmatch(text):
            raise _error(node, "curly quotes would be kept as text. Use straight ones")
        if not is_a_sentence and _INVISIBLE.search(text):
            raise _error(node, "a word holds an invisible character. Type it again")
        if is_a_sentence and _HASH_IN_A_SENTENCE.match(self._written, node.end_mark.index):
            raise _error(node, "the text would end at #. Quote it, or start a comment with '# '")

    def _check_config_value(self, node: yaml.ScalarNode) -> None:
        text = node.value
        if text == "None":
            raise _error(node, "None is Python's. Write null for no value, or the choice none")
        if _TUPLE.fullmatch(text):
            raise _error(node, "a list goes in square brackets. If this is text, quote it")
        if re.fullmatch(r"[1-9]\d{0,2}\.000", text):
            raise _error(node, f"{text} could be {text[:-4]} or {text[:-4]}000. Write either")
        if text.lower() in ("yes", "no", "on", "off") and _FREE_FORM.intersection(self._keys):
            raise _error(node, f"{text} would be passed on as text. Use true, false or quotes")

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise _error(key, f"the key '{key.value}' appears twice")
            seen.add(key.value)
            if node.flow_style and self._lacks_a_colon(key, value):
                raise _error(key, "put a space after the colon, and quote text that holds a comma")
        return node

    def _lacks_a_colon(self, key: yaml.Node, value: yaml.Node) -> bool:
        """YAML reads {a:1} as the key "a:1", and {a: b, c} as two keys."""
        start, end = key.end_mark.index, value.start_mark.index
        return value.value == "" and start <= end and ":" not in self._written[start:end]

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > MAX_KEYS:
            raise _error(node, f"a mapping has more than {MAX_KEYS:,} keys")


def _error(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)",
    "float": r"[-+]?([0-9]*\.[0-9]+|[0-9]+\.)([eE][-+]?[0-9]+)?|[-+]?[0-9][eE]-[0-9]+",
    "merge": r"<<",
}.items():
    Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)
