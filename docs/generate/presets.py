"""The page of presets. Each is described by its header comment, up to the first bare `#`."""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile

import yaml

from docs.generate.source import MISSING, table
from duologue.config.loading import PRESETS, preset_names

HEADINGS = {
    "": "Demos and SOTOPIA",
    "also": "ALSO",
    "casino": "CaSiNo",
    "omega": "SOTOPIA-Ω",
    "toma": "ToMA",
}
NOT_RUN = re.compile(r" It has not been run with (its|the paper's) models\.")
INTRODUCTION = """\
A preset is a config that comes with Duologue, in `configs/`. Run one by its name, as in
`duologue run demo`, or build on it with `extends`. The demos' scores only show that the pipeline
works. For a `mock` preset, first start `python -m benchmarks.mock_endpoint` from a checkout.

**A preset marked † has not been run with the paper's models, or with those that it names.**"""
RETIRED = """\
A paper's presets list that paper's models. Where one is retired, a substitute runs in its place,
under its own name. **Scores that involve a substitute do not compare with the paper's.**"""
REPLACING = """\
No substitute has been called or loaded. The dates are from the providers' notices and reports of
them, read in December 2026. Whether OpenRouter still serves DeepSeek-V3.2 and Qwen2.5-72B was not
confirmed.

`substitutes=null` restores the originals. Add it to resume a folder that was begun with them.
`models.NAME.model=...` replaces a model in every stage, but tables keep showing `NAME`.

OpenAI shuts down `gpt-4o` and `gpt-4o-mini` on 14 January 2027, and Google may shut down
`gemini-3.1-flash-lite` from 7 May 2027. GPT-4o judges the `also`, `omega` and most `sotopia`
presets. To replace it under a name that says so:

```sh
duologue run sotopia 'substitutes.terra={replaces: gpt-4o, backend: openai,
  model: gpt-6.1-terra, extra_body: {reasoning_effort: none}}'
```"""


def page() -> Iterator[str]:
    texts = {name: (PRESETS / f"{name}.yaml").read_text("utf-8") for name in preset_names()}
    yield from ("# Presets", INTRODUCTION)
    for folder, names in groupby(sorted(texts, key=_folder), _folder):
        yield f"## {HEADINGS.get(folder, folder)}"
        yield table(("Preset", "What it runs"), (_row(name, texts[name]) for name in names))
    yield from ("## Retired models", RETIRED)
    rows = (row for name, text in texts.items() for row in _substitutes(name, text))
    yield table(("Presets", "The paper's model", "Substitute", "Why"), rows)
    yield REPLACING


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _row(name: str, text: str) -> tuple[str, str]:
    header = " ".join(one[2:] for one in takewhile(lambda one: one[:2] == "# ", text.splitlines()))
    summary, is_not_run = NOT_RUN.subn("", header)
    return f"`{name}`{' †' * is_not_run}", summary or MISSING


def _substitutes(preset: str, text: str) -> Iterator[tuple[str, ...]]:
    """The comment above a substitute says why it is needed."""
    for name, keys in yaml.safe_load(text).get("substitutes", {}).items():
        why = re.search(rf"# (.*)\n  {re.escape(name)}:\s+\{{?replaces", text)
        yield (
            f"`{preset.replace('/base', '/*')}`",
            f"`{keys['replaces']}`",
            f"`{keys['model']}`, as `{name}`",
            why[1] if why else MISSING,
        )
