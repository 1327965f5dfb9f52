import sys

from docs.generate import FOLDER, PAGES, text_of

for name in sys.argv[1:] or PAGES:
    (FOLDER / f"{name}.md").write_text(text_of(name))
