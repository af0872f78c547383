"""Every registered operation, by name."""

import copy
import json
from typing import Any

from . import _native, _registry
from ._errors import Error
from ._frameworks import Array

DEFAULT_OPTIONS = _native.RunOptions()


def _parameters(declared: dict[str, Any]) -> list[_native.Parameter]:
    return [
        *(_native.Parameter(dim["name"]) for dim in declared["dims"]),
        *(_native.Parameter(each["name"], at_run=each["at"] == "run") for each in declared["attributes"]),
        *(
            _native.Parameter(each["name"], is_weights=True, written=each["access"] != "in")
            for each in declared["weights"]
        ),
        *(
            _native.Parameter(
                each["name"],
                is_output=each["access"] == "out",
                written=each["access"] != "in",
                optional=each["optional"],
            )
            for each in declared["tensors"]
        ),
    ]


def _documentation(declared: dict[str, Any]) -> str:
    lines = [declared["description"], ""]
    for each in (*declared["weights"], *declared["tensors"]):
        shapes = " or ".join(
            dict.fromkeys(f"[{', '.join(form['shape'])}]" for form in each.get("forms", [each]))
        )
        optional = ", optional" if each["optional"] else ""
        lines.append(f"{each['name']}: {shapes}, {each['access']}{optional}. {each['description']}".rstrip())
    for each in declared["attributes"]:
        default = "" if each["default"] is None else f" = {each['default']}"
        kind = " | ".join(each["values"]) if each["type"] in ("choice", "dtype") else each["type"]
        lines.append(f"{each['name']}: {kind}{default}. {each['description']}".rstrip())
    return "\n".join(lines)


class Operation:
    """Takes the operation's arguments by keyword; `quixi info NAME` lists them, and so does its `__doc__`.

    An output is allocated if it is required and left out, or if it is given as True. The call returns its
    output tensors in the declared order: None, the only one, or a tuple.
    """

    def __init__(self, name: str) -> None:
        declared = _registry.description(_registry.OPERATION, name)
        self.name: str = declared["name"]
        self.__doc__ = _documentation(declared)
        self._native = _native.Operation(_registry.registry(), self.name, _parameters(declared))
        self._call = self._native.call
        self._options = DEFAULT_OPTIONS
        tensors = declared["tensors"]
        self._written = tuple(
            each["name"] for each in (*tensors, *declared["weights"]) if each["access"] != "in"
        )
        self._required_outputs = tuple(
            each["name"] for each in tensors if each["access"] == "out" and not each["optional"]
        )

    def __call__(self, /, **arguments: Any) -> Any:
        return self._call(arguments, self._options)

    def explain(self, /, **arguments: Any) -> Any:
        """Which kernel and variant that call would take, and why, as a dict. Nothing runs."""
        return json.loads(self._native.explain(arguments, self._options))

    def with_options(
        self,
        *,
        status: Array = None,
        constant_weights: bool = False,
        kernel: str = "",
        next_weights: Array = None,
    ) -> "Operation":
        """The same operation, run in another way.

        status: one 32-bit integer on the device, into which faults that only the data shows are ORed.
        constant_weights: a promise that no earlier work in the stream writes the weights.
        kernel: the one to use, as `quixi explain` names it.
        next_weights: the `data` of the next product's weights, which this one then starts to bring into L2.
        """
        other = copy.copy(self)
        other._options = _native.RunOptions(status, constant_weights, kernel, next_weights=next_weights)
        return other

    def __repr__(self) -> str:
        return f"<operation {self.name}>"


class Operations:
    """`ops.rms_norm` or `ops["rms_norm"]`."""

    def __getitem__(self, name: str) -> Operation:
        if name not in self.__dict__:
            self.__dict__[name] = Operation(name)
        operation: Operation = self.__dict__[name]
        return operation

    def __getattr__(self, name: str) -> Operation:
        try:
            return self[name]
        except Error as error:
            raise AttributeError(str(error)) from None

    def __dir__(self) -> list[str]:
        return list(_registry.registry().list(_registry.OPERATION))


ops = Operations()
_registry.when_changed.append(ops.__dict__.clear)
