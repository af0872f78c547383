"""Fails when a line of surface.txt is no longer true. Usage: surface.py QUIXI C_COMPILER [--add]

A line is one fact that a user may rely on. --add keeps the facts that are new, and removes none.
"""

import ast
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
KEPT = HERE / "surface.txt"
C_INCLUDES = [ROOT / "core/include", ROOT / "hosttools/checkpoint_api/include"]


def output(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def without_comments(path):
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(), flags=re.S)


def c_text(folders):
    return "".join(without_comments(header) for folder in folders for header in folder.glob("quixicore/*.h"))


def c_layout(compiler):
    """What a program makes of the C headers' fields and constants."""
    text = c_text(C_INCLUDES)
    constants = re.findall(r"\b(QC_\w+) = ", text) + re.findall(r"#define (QC_(?!PLUGIN_ABI)\w+) \d", text)
    values = {f"C has {name}": name for name in (*constants, "sizeof(qc_arg)")}
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\} \1;", text, re.S):
        for member in re.sub(r"union \{.*?\}", "", body, flags=re.S).split(";")[:-1]:
            field = re.search(r"\(\*(\w+)\)|(\w+)(?:\[\w+\])?$", member)
            name = field[1] or field[2]
            values[f"struct {struct} has {name}.offset"] = f"offsetof({struct}, {name})"
            values[f"struct {struct} has {name}.size"] = f"sizeof((({struct}*)0)->{name})"
    lines = "".join(f'printf("{fact}=%ld\\n", (long){value});\n' for fact, value in values.items())
    # A function whose type has changed conflicts with its old declaration.
    declarations = "\n".join(re.findall(r"^QC_API [^;]*;", c_text([HERE / "include"]), re.M))
    includes = "".join(
        f"#include <{name}.h>\n" for name in ("quixicore/plugin", "quixicore/checkpoint", "stdio")
    )
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "layout.c")
        source.write_text(f"{includes}{declarations}\nint main() {{{lines}}}")
        subprocess.run(
            [compiler, *(f"-I{each}" for each in C_INCLUDES), source, "-o", f"{folder}/layout"], check=True
        )
        return set(output(f"{folder}/layout").splitlines())


def operations(quixi):
    for listed in json.loads(output(quixi, "list", "ops", "--json")):
        declared = json.loads(output(quixi, "info", listed["name"], "--json"))
        name = f"operation {declared['name']}"
        parameters = [*declared["tensors"], *declared["weights"], *declared["attributes"]]
        needed = [each["name"] for each in parameters if not each["optional"] and each.get("default") is None]
        planned = [dim["name"] for dim in declared["dims"] if dim["kind"] != "free"]
        yield f"{name} needs {' '.join(sorted(needed + planned))}"
        facts = [*declared["aliases"], *(dim["name"] for dim in declared["dims"])]
        for each in declared["attributes"]:
            facts += [
                f"{each['name']}={each['default']}",
                *(f"{each['name']}:{value}" for value in each["values"]),
            ]
        defaults = {each["name"]: each["default"] for each in declared["attributes"]}
        zeros = [term for term, default in defaults.items() if default == 0]
        for each in (*declared["tensors"], *declared["weights"]):
            for form in each.get("forms", [each]):
                shape = f"{each['name']}[{','.join(form['shape'])}]".replace(" ", "")
                # A term that defaults to 0 leaves the shape as it was.
                facts += [shape, *(shape.replace(f"+{term}", "") for term in zeros)]
                # A dtype that defaults to another still takes that one.
                dtypes = [*form.get("dtypes", ()), *(defaults.get(dtype) for dtype in form.get("dtypes", ()))]
                facts += [f"{each['name']}:{dtype}" for dtype in dtypes if dtype]
        yield from (f"{name} has {fact}" for fact in facts)


def formats(quixi):
    for listed in json.loads(output(quixi, "list", "formats", "--json")):
        declared = json.loads(output(quixi, "info", listed["name"], "--json"))
        facts = [f"{key}={declared[key]}" for key in ("block_rows", "block_length", "block_bytes")]
        facts += [plane["name"] for plane in declared["planes"]]
        yield from (f"format {declared['name']} has {fact}" for fact in facts)


def commands(quixi):
    for command in re.findall(r"^  ([a-z-]+)  +[A-Z]", output(quixi, "--help"), re.M):
        flags = re.findall(r"(?<![\w-])--?[a-z][\w-]*", output(quixi, command, "--help"))
        yield from (f"command {command} has {flag}" for flag in flags)


def sdk():
    """The names at namespace scope. The project beside this file checks how some are used."""
    folder = ROOT / "plugins/sdk/include/quixicore/sdk"
    for header in folder.rglob("*.*"):
        text = re.sub(r"namespace detail \{.*?\n\}", "", without_comments(header), flags=re.S)
        names = re.findall(
            r"^(?:struct|class|using|concept|enum class) (?!namespace|alignas)(\w+)", text, re.M
        )
        names += re.findall(r"^(?:QC_HD|QC_DEVICE|inline|void) [^(=\n]*?(\w+)(?:\(| =|\[)", text, re.M)
        yield from (f"header {header.relative_to(folder)} has {name}" for name in names)


def undocumented_names():
    """The SDK promises only what the manual and the examples show."""
    pages = [*ROOT.glob("docs/*.md"), *ROOT.glob("hosttools/examples/**/*.*")]
    shown = set(re.findall(r"\w+", " ".join(page.read_text() for page in pages)))
    return {fact for fact in sdk() if fact.split()[-1] not in shown}


def python():
    def signatures(nodes, prefix):
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                yield f"{prefix}.{node.name} has __class__"
                members = [each for each in node.body if not re.match(r"_[a-z]", getattr(each, "name", ""))]
                yield from signatures(members, f"{prefix}.{node.name}")
            elif isinstance(node, ast.FunctionDef):
                facts = [
                    f"{place}:{each.arg}" for place, each in enumerate(node.args.posonlyargs + node.args.args)
                ]
                facts += [each.arg for each in node.args.kwonlyargs]
                yield from (f"{prefix}.{node.name} has {fact}" for fact in facts or ["__call__"])

    for package in ("quixicore", "quixicore.torch"):
        folder = ROOT / "hosttools/python" / package.replace(".", "/")
        public = ast.literal_eval((folder / "__init__.py").read_text().split("__all__ = ")[1])
        yield from (f"python {package} has {name}" for name in public)
        for module in (*folder.glob("_*.py"), *folder.glob("_*/*.py")):
            nodes = [
                node for node in ast.parse(module.read_text()).body if getattr(node, "name", "") in public
            ]
            yield from signatures(nodes, f"python {package}")


def read_kept():
    """In the file, a subject's facts share a line."""
    for line in KEPT.read_text().splitlines():
        subject, has, facts = line.partition(" has ")
        yield from (f"{subject} has {fact}" for fact in facts.split()) if has else [line]


def write_kept(facts):
    lines = {}
    for line in sorted(facts):
        subject, has, fact = line.partition(" has ")
        lines.setdefault(subject + has, []).append(fact)
    KEPT.write_text("".join(start + " ".join(facts) + "\n" for start, facts in lines.items()))


def needs_no_more(fact, present):
    """An argument that becomes optional breaks no caller."""
    subject, needs, names = fact.partition(" needs ")
    now = [line.partition(needs)[2] for line in present if line.startswith(subject + needs)] if needs else []
    return bool(now) and set(now[0].split()) <= set(names.split())


def main(quixi, compiler, *options):
    facts = (*c_layout(compiler), *operations(quixi), *formats(quixi), *commands(quixi), *sdk(), *python())
    present = {line.strip() for line in facts}
    kept = set(read_kept())
    if options == ("--add",):
        write_kept(kept := kept | (present - undocumented_names()))
    broken = {fact for fact in kept - present if not needs_no_more(fact, present)}
    print(*(f"no longer true: {line}" for line in sorted(broken)), f"{len(kept)} facts are kept", sep="\n")
    return 1 if broken or not kept else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
