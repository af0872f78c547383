"""Turns a preprocessed CUDA file into C++ for the simulator. Usage: translate.py IN OUT"""

import re
import sys
from pathlib import Path

STRING = r'"(?:[^"\\]|\\.)*"'
TYPES = {"h": "uint16_t", "r": "uint32_t", "n": "uint32_t", "l": "uint64_t", "f": "float"}


def split(text, start, separator):
    """The parts between a separator, from `start` to the unmatched closing parenthesis, and its end."""
    parts, depth = [], 0
    for token in re.compile(STRING + r"|[()\[\]{}:,]").finditer(text, start):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if depth < 0 or (depth == 0 and token[0] == separator):
            parts.append(text[start : token.start()].strip())
            start = token.end()
        if depth < 0:
            break
    return parts, start


def operand(text):
    access, kind, value = re.fullmatch(r'"([=+]?)(\w)"\s*(.*)', text, re.S).groups()
    return f"qc::sim::output{value}" if access else f"qc::sim::input(({TYPES[kind]}){value})"


def statement(text, outputs="", inputs="", _clobbers=""):
    operands = [operand(each) for part in (outputs, inputs) if part for each in split(part + ")", 0, ",")[0]]
    call = f"instruction({{{', '.join(operands)}}});"
    return f"do {{ static const qc::sim::Instruction instruction({text}); {call} }} while (false)"


def without_assembly(text):
    pieces, done = [], 0
    # The system's headers spell it __asm__.
    for found in re.finditer(r"\basm\s*(volatile\s*)?\(", text):
        pieces.append(text[done : found.start()])
        parts, done = split(text, found.end(), ":")
        pieces.append(statement(*parts) + "\n" * text.count("\n", found.start(), done))
    return "".join(pieces) + text[done:]


def translate(text):
    text = without_assembly(re.sub(r"^# \d+ .*\n", "", text, flags=re.M))
    text = re.sub(r"extern QC_SIM_SHARED [^;]* (\w+)\[\];", r"uint8_t* \1 = qc::sim::dynamic_shared();", text)
    text = re.sub(
        r"QC_SIM_SHARED\s+([^;\[]*)\s(\w+)(\[[^;]*)?;",
        r"struct \2_place { \1 held\3; }; auto& \2 = qc::sim::static_shared<\2_place>().held;",
        text,
    )
    return text.replace("reinterpret_cast<const void*>(", "qc::sim::address_of(")


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(translate(Path(sys.argv[1]).read_text()))
