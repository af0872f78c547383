"""A pass for torch.compile: layers that multiply the same input, such as Q, K and V, share one launch.

For a single token that launch also takes the RMS norm before it, and learns whose weights come next.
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
from ._norm_pattern import VIEWS, Norm, norm_before

_LINEAR = torch.ops.quixicore.linear.default
_LINEARS = torch.ops.quixicore.linears.default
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
    is_view = x.target in VIEWS
    same = (
        [each for each in x.args[0].users if each.target in VIEWS and each.args == x.args] if is_view else [x]
    )
    layers = (user for rows in same for user in rows.users if user.target is _LINEAR and user.args[0] is rows)
    alike = (each for each in layers if each.args[3] == layer.args[3])  # in their activations
    return sorted(filter(_can_share, alike))[:_MOST_MATRICES]


def _has_one_token(layer: Node) -> bool:
    tokens = layer.meta["val"].shape[0]
    return isinstance(tokens, int) and tokens == 1


def _weights_after(layers: list[Node]) -> Node | None:
    node = layers[0]
    while (node := node.next).op != "output":
        if node.target in (_LINEAR, _LINEARS) and node not in layers:
            data = node.args[4][0]
            return (
                data
                if data.op == "placeholder" and data.meta["val"].device == layers[0].meta["val"].device
                else None
            )
    return None


def _gains(match: Match) -> bool:
    layer = match.output_node()
    layers = _siblings(layer)
    return len(layers) > 1 or (layers == [layer] and _has_one_token(layer))


@register_graph_pattern(CallFunctionVarArgs(_LINEAR), extra_check=_gains, pass_dict=pass_patterns[-1])
def _share_a_launch(match: Match, *_: Any) -> None:
    graph, layers = match.graph, _siblings(match.output_node())
    inputs, biases, constant, activations, tensors, names, numbers = zip(
        *(layer.args for layer in layers), strict=True
    )
    is_decoding = _has_one_token(layers[0])
    # The formats that have this operation are those whose products take a norm.
    takes_norm = is_decoding and all(has_kernel(each.split()[0], "qgemm_gate_up") for each in names)
    norm = (takes_norm and norm_before(layers)) or Norm(inputs[0])
    upcoming = _weights_after(layers) if is_decoding else None
    weights = list(chain(*tensors)), ",".join(names), list(chain(*numbers))
    replaced = layers if norm.sum is None else [*layers, norm.sum]
    with graph.inserting_before(layers[0]):
        product = norm.x, list(biases), all(constant), activations[0], *weights
        shared = graph.call_function(_LINEARS, (*product, norm.residual, norm.weight, norm.eps, upcoming))
        shared.meta["val"] = [node.meta["val"] for node in replaced]
        outputs = [graph.call_function(getitem, (shared, place)) for place in range(len(replaced))]
    for node, output in zip(replaced, outputs, strict=True):
        output.meta["val"] = node.meta["val"]
        if node is norm.sum:
            for inner in norm.nodes:
                graph.erase_node(inner)
        node.replace_all_uses_with(output)
        graph.erase_node(node)
