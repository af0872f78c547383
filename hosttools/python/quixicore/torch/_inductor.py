"""A pass for torch.compile: layers that multiply the same input, such as Q, K and V, share one launch.

Importing it registers it. It touches only this package's operators.
"""

from itertools import chain
from operator import getitem
from typing import Any

import torch
from torch._inductor.fx_passes.post_grad import pass_patterns
from torch._inductor.pattern_matcher import CallFunctionVarArgs, Match, register_graph_pattern
from torch.fx import Node

from .._registry import has_kernel

_LINEAR = torch.ops.quixicore.linear.default
_VIEWS = (torch.ops.aten.view.default, torch.ops.aten.reshape.default)
_MOST_MATRICES = 3  # qgemm_multi's


def _can_share(layer: Node) -> bool:
    """Its other arguments must be the graph's inputs, so that it can move up to its first sibling."""
    x, _, _, _, _, names, _ = layer.args
    return (
        all(each is x or each.op == "placeholder" for each in layer.all_input_nodes)
        and ".perm" not in names
        and has_kernel(names.split()[0], "qgemm_multi", x.meta["val"].device.type)
    )


def _siblings(layer: Node) -> list[Node]:
    """Each layer flattens the input to rows by a view of its own."""
    x = layer.args[0]
    is_view = x.target in _VIEWS
    same = (
        [each for each in x.args[0].users if each.target in _VIEWS and each.args == x.args]
        if is_view
        else [x]
    )
    layers = (user for rows in same for user in rows.users if user.target is _LINEAR and user.args[0] is rows)
    alike = (each for each in layers if each.args[3] == layer.args[3])  # in their activations
    return sorted(filter(_can_share, alike))[:_MOST_MATRICES]


@register_graph_pattern(
    CallFunctionVarArgs(_LINEAR),
    extra_check=lambda match: len(_siblings(match.output_node())) > 1,
    pass_dict=pass_patterns[-1],
)
def _share_a_launch(match: Match, *_: Any) -> None:
    graph, layers = match.graph, _siblings(match.output_node())
    inputs, biases, constant, activations, tensors, names, numbers = zip(
        *(layer.args for layer in layers), strict=True
    )
    weights = list(chain(*tensors)), ",".join(names), list(chain(*numbers))
    with graph.inserting_before(layers[0]):
        shared = graph.call_function(
            torch.ops.quixicore.linears.default,
            (inputs[0], list(biases), all(constant), activations[0], *weights),
        )
        shared.meta["val"] = [layer.meta["val"] for layer in layers]
        outputs = [graph.call_function(getitem, (shared, place)) for place in range(len(layers))]
    for layer, output in zip(layers, outputs, strict=True):
        output.meta["val"] = layer.meta["val"]
        layer.replace_all_uses_with(output)
        graph.erase_node(layer)
