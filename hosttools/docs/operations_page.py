"""Writes docs/operations.md from the manifests, or with --check fails if it is stale."""

import argparse
import json
import subprocess
from itertools import groupby
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parents[2] / "docs/operations.md"
INTRODUCTION = """# Operations

Generated from `manifests/` by `scripts/coverage-report --write`. `quixi info OPERATION` adds the dtypes, the
rules and each argument's description. A `?` marks an optional argument, and `|` separates alternatives.
"""
ACCESSES = {"in": "Reads", "inout": "Updates", "out": "Writes"}

Record = dict[str, Any]


def ask(quixi: str, *words: str) -> Any:
    return json.loads(subprocess.run([quixi, *words, "--json"], capture_output=True, check=True).stdout)


def named(argument: Record) -> str:
    return f"{argument['name']}{'?' if argument['optional'] else ''}"


def tensor_text(tensor: Record) -> str:
    shapes = dict.fromkeys(f"[{', '.join(form['shape'])}]" for form in tensor.get("forms", [tensor]))
    return f"`{named(tensor)}{'|'.join(shapes)}`" + (" (packed)" if "format" in tensor else "")


def attribute_text(attribute: Record) -> str:
    default = attribute["default"]
    if attribute["type"] in ("choice", "dtype"):
        values = sorted(attribute["values"], key=lambda value: value != default)
        return f"`{named(attribute)}{':' if default is None else '='}{'|'.join(values)}`"
    return f"`{named(attribute)}" + ("`" if default is None else f"={json.dumps(default).strip(chr(34))}`")


def entry(operation: Record) -> str:
    lists = {"Also named": [f"`{alias}`" for alias in operation["aliases"]]}
    for access, verb in ACCESSES.items():
        arguments = (*operation["weights"], *operation["tensors"])
        lists[verb] = [tensor_text(each) for each in arguments if each["access"] == access]
    lists["Takes"] = [attribute_text(each) for each in operation["attributes"]]
    lines = "".join(f"- {verb} {', '.join(items)}\n" for verb, items in lists.items() if items)
    description = operation["description"].replace("*", r"\*")
    return f"### {operation['name']}\n\n{description}\n\n{lines}"


def page(quixi: str) -> str:
    operations = [ask(quixi, "info", each["name"]) for each in ask(quixi, "list", "ops")]
    operations.sort(key=lambda each: (each["family"], each["name"]))
    parts = [INTRODUCTION]
    for family, members in groupby(operations, lambda each: each["family"]):
        parts += [f"## The {family} family\n", *map(entry, members)]
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("quixi", help="the path of the command")
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    text = page(arguments.quixi)
    if not arguments.check:
        PAGE.write_text(text)
    elif text != PAGE.read_text():
        parser.exit(1, f"{PAGE} is stale; run scripts/coverage-report --write\n")


if __name__ == "__main__":
    main()
