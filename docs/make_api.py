"""Build docs/api.md from the docstrings of the public names. Run it after you change one.

python docs/make_api.py
"""

import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import geodamage

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# Python reference

Each command is a function of the same name in `geodamage`, except that `map` is `web_map`. The
examples assume `import geodamage`, the sample in `data/`, and its assessment in `suburb`.

`python docs/make_api.py` builds this page from the docstrings, so make any change there."""


def sections(thing):
    """Split a Google-style docstring into its description, under "", and its sections."""
    text, *rest = re.split(r"^([A-Z][a-z]+):\n", inspect.getdoc(thing), flags=re.MULTILINE)
    found = zip(rest[::2], rest[1::2], strict=True)
    return {"": text.strip(), **{title: textwrap.dedent(body).strip() for title, body in found}}


def entries(section):
    """Return the name and the text of each entry, whose further lines are indented."""
    lines = (" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", section))
    return [line.partition(": ")[::2] for line in lines]


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |" for line in lines)


def default(parameter):
    return "required" if parameter.default is parameter.empty else f"`{parameter.default!r}`"


def call(name, function):
    """Return how a function is called, with its keyword arguments as three dots."""
    parameters = inspect.signature(function).parameters.values()
    shown = (p.name if p.kind is not p.KEYWORD_ONLY else "..." for p in parameters)
    return f"{name}({', '.join(dict.fromkeys(word for word in shown if word != 'self'))})"


def blocks(thing):
    """Yield the Markdown for one function or class."""
    for title, text in sections(thing).items():
        if title == "Args":
            parameters = inspect.signature(thing).parameters
            rows = [
                (f"`{name}`", default(parameters[name.lstrip("*")]), meaning)
                for name, meaning in entries(text)
            ]
            yield table(("Parameter", "Default", "Meaning"), rows)
        elif title in ("Raises", "Attributes"):
            rows = [(f"`{name}`", meaning) for name, meaning in entries(text)]
            yield table((title, "When" if title == "Raises" else "Meaning"), rows)
        elif title == "Example":
            example = re.sub(r" *# doctest:.*", "", text)
            yield f"```\n{example}\n```"  # With a language named, ruff would rewrap it.
        else:
            yield f"**{title}:** {text}" if title else text


def members(kind):
    """Return the methods and properties of a class that its docstring does not list."""
    listed = {name for name, _ in entries(sections(kind).get("Attributes", ""))}
    rows = []
    for name in sorted({*vars(kind), "buildings", "counts"} - listed):
        member = getattr(kind, name, None)
        if inspect.isfunction(member) and not name.startswith("_"):
            rows.append((f"`{call(name, member)}`", first_sentence(member)))
        elif isinstance(member, property | cached_property) and not name.startswith("_"):
            rows.append((f"`{name}`", first_sentence(member)))
    return table(("Member", "Meaning"), rows)


def first_sentence(thing):
    return inspect.getdoc(thing).splitlines()[0]


def page():
    public = {name: getattr(geodamage, name) for name in geodamage.__all__}
    functions = {name: thing for name, thing in public.items() if inspect.isfunction(thing)}
    classes = {name: thing for name, thing in public.items() if inspect.isclass(thing)}
    errors = {name: kind for name, kind in classes.items() if issubclass(kind, Exception)}
    index = [(f"[`{name}`](#{name})", first_sentence(thing)) for name, thing in functions.items()]
    parts = [INTRODUCTION, table(("Function", "What it does"), index)]
    for name, function in functions.items():
        parts += [f"## {name}", f"`geodamage.{call(name, function)}`", *blocks(function)]
    for name, kind in classes.items():
        if name not in errors:
            parts += [f"## {name}", *blocks(kind), members(kind)]
    rows = [(f"`{name}`", first_sentence(kind)) for name, kind in errors.items()]
    parts += ["## Errors", table(("Error", "Meaning"), rows)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
