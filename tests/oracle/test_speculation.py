import math

import torch
from checks import Case, ints, normal, offsets, poisoned
from drawing import chi_square_z, gumbel, uniform

from bench.method.calls import FAULT_INDEX, FAULT_VALUE

DRAFTS = (4, 0, 1, 3, 4, 4, 2, 4)
PARENTS = (-1, 0, 0, 1, 1, 2, 3, -1, 0)


def longs(values):
    return ints(values, torch.int64)


def outputs(dtype=torch.int32, **shapes):
    return {name: poisoned(*shape, dtype=dtype) for name, shape in shapes.items()}


def listed(tensors):
    return [tensor.tolist() for tensor in tensors.values()]


def padded(values, length):
    return values + [-1] * (length - len(values))


class Line(Case):
    def test_by_definition(self):
        def check(has_draft_probs, has_draws):
            count, greedy = sum(DRAFTS), torch.arange(8) % 3 == 0
            p = normal(count, 1500, size=5).softmax(1)
            q = (p.log() + normal(count, 1500)).softmax(1)
            draft, chances, bonus, inverse = (
                q.argmax(1),
                torch.rand(count),
                torch.arange(8),
                1 / torch.empty(8, 1500).exponential_(),
            )
            named = {
                "draft_probs": q if has_draft_probs else None,
                "inv_exp": inverse if has_draws else None,
                "greedy": greedy,
            }
            q = q if has_draft_probs else torch.nn.functional.one_hot(draft, 1500)
            results = outputs(out=(8, 5), accepted=(8,))
            self.call(
                "speculative_verify",
                draft=draft.int(),
                cu_draft=offsets(DRAFTS),
                target_probs=p,
                bonus=bonus.int(),
                uniform=chances,
                seed=4,
                **named,
                **results,
            )
            rows = []
            for b, own in enumerate(torch.arange(count).split(DRAFTS)):
                row, last = [], b
                for t in own.tolist():
                    d, rest = draft[t].item(), (p[t] - q[t]).clamp_min(0)
                    if d == p[t].argmax() if greedy[b] else chances[t] * q[t, d] <= p[t, d]:
                        row.append(d)
                        continue
                    last = (
                        (
                            p[t]
                            if greedy[b]
                            else rest * inverse[b]
                            if has_draws
                            else rest.log() + gumbel(4, t, 1500)
                        )
                        .argmax()
                        .item()
                    )
                    break
                rows.append([*row, last])
            self.assertEqual(
                listed(results), [[padded(row, 5) for row in rows], [len(row) - 1 for row in rows]]
            )

        self.each(check, has_draft_probs=(False, True), has_draws=(False, True))

    def test_the_first_token_follows_the_target(self):
        count, (p, q) = 20000, normal(2, 30).softmax(1)
        results = outputs(out=(count, 2), accepted=(count,))
        probs = {"target_probs": p.expand(count, -1), "draft_probs": q.expand(count, -1)}
        draft = torch.multinomial(q, count, True).int()
        self.call(
            "speculative_verify",
            draft=draft,
            cu_draft=torch.arange(count + 1).int(),
            bonus=draft,
            uniform=torch.rand(count),
            **probs,
            **results,
        )
        self.assertLess(chi_square_z(results["out"][:, 0], p), 4)

    def test_a_row_of_nan(self):
        results = outputs(out=(1, 2), accepted=(1,))
        named = {"draft": ints([2]), "cu_draft": ints([0, 1]), "bonus": ints([1]), "uniform": torch.rand(1)}
        self.assert_fault(
            FAULT_VALUE,
            "target_probs[0]",
            "speculative_verify",
            target_probs=torch.full((1, 4), math.nan),
            **named,
            **results,
        )
        self.assertEqual(listed(results), [[[-1, -1]], [-1]])

    def test_compact(self):
        results = outputs(tokens=(6,), positions=(6,), cu_out=(3,), new_seq_lens=(2,))
        self.call(
            "speculative_compact",
            out=ints([[5, -1, -1], [6, 7, -1]]),
            accepted=ints([0, 1]),
            seq_lens=ints([10, 20]),
            **results,
        )
        self.assertEqual(
            listed(results), [[5, 6, 7, -1, -1, -1], [10, 20, 21, -1, -1, -1], [0, 1, 3], [11, 22]]
        )


class Tree(Case):
    def links(self, count):
        results = outputs(first_child=(1, 9), next_sibling=(1, 9), depth=(1, 9))
        self.call("speculative_tree_build", parent=ints([PARENTS]), **results)
        expected = (
            [1, 3, 5, 6, -1, -1, -1, -1, -1],
            [-1, 2, 8, 4, -1, -1, -1, -1, -1],
            [0, 1, 1, 2, 2, 2, 3, 0, 1],
        )
        self.assertEqual(listed(results), [[row] for row in expected])
        return {name: results[name].expand(count, -1) for name in ("first_child", "next_sibling")}

    def verify(self, draft, probs, **named):
        results = outputs(path=(len(probs), 9), tokens=(len(probs), 9), accepted=(len(probs),))
        self.call(
            "speculative_verify_tree",
            draft=draft.expand(len(probs), -1),
            target_probs=probs,
            **self.links(len(probs)),
            **named,
            **results,
        )
        return results

    def test_by_definition(self):
        probs, draft, valid = normal(40, 9, 4).softmax(-1), [0, 1, 2, 3, 0, 1, 2, 3], torch.arange(40) != 5
        results = self.verify(ints([draft]), probs, seed=9, valid=valid)
        for b in range(40):
            path = [0]
            while True:
                children = [c for c in range(9) if PARENTS[c] == path[-1] and valid[b]]
                own = [draft[c - 1] for c in children]
                passed = (probs[b, path[-1], own].cumsum(0) > uniform(9, b, len(path))).tolist()
                if True not in passed:
                    break
                path.append(children[passed.index(True)])
            scores = probs[b, path[-1]].log() + gumbel(9 + 0x2545F491, b, 4)
            scores[own] = -math.inf
            tokens = [*(draft[c - 1] for c in path[1:]), scores.argmax().item()]
            self.assertEqual(
                [x[b].tolist() for x in results.values()], [padded(path, 9), padded(tokens, 9), len(path) - 1]
            )

    def test_the_first_token_follows_the_target(self):
        probs = normal(1, 9, 20).softmax(-1)
        tokens = self.verify(torch.arange(8).int()[None], probs.expand(20000, -1, -1))["tokens"]
        self.assertLess(chi_square_z(tokens[:, 0], probs[0, 0]), 4)

    def test_a_parent_after_its_child(self):
        results = outputs(first_child=(1, 3), next_sibling=(1, 3), depth=(1, 3))
        self.assert_fault(
            FAULT_INDEX,
            "parent[0] has the value 2",
            "speculative_tree_build",
            parent=ints([[-1, 2, 1]]),
            **results,
        )


class Eagle(Case):
    def test_next_token(self):
        results = outputs(count=(3,)) | outputs(torch.int64, next=(3,))
        sampled = longs([[4, 5, -1], [4, 5, 6], [-1, 10, -1]])
        self.call(
            "eagle_next_token",
            sampled=sampled,
            discard=torch.arange(3) == 1,
            backup=longs([7, 8, 9]),
            V=10,
            **results,
        )
        self.assertEqual(listed(results), [[2, 0, 0], [5, 8, 9]])

    def test_prepare_inputs(self):
        results = outputs(rejected=(2,), sample_index=(2,))
        self.call(
            "eagle_prepare_inputs",
            cu_draft=ints([0, 3, 3]),
            count=ints([2, 0]),
            qs=ints([0, 4, 9]),
            **results,
        )
        self.assertEqual(listed(results), [[2, 0], [1, 8]])

    def test_step_slots(self):
        results, lengths = outputs(torch.int64, new_positions=(2,), slots=(3,)), ints([4, 8])
        self.call(
            "eagle_step_slots",
            positions=longs([3, 7]),
            block_table=ints([[5, 9], [1, 2]]),
            seq_lens=lengths,
            page=4,
            max_len=8,
            pad_slot=-2,
            **results,
        )
        self.assertEqual([*listed(results), lengths.tolist()], [[4, 0], [36, -2, -2], [5, 1]])

    def test_expand(self):
        for dtype in (torch.float32, torch.int32, torch.int64):
            out = poisoned(5, dtype=dtype)
            self.call(
                "eagle_expand",
                value=ints([3, 9, 0], dtype),
                cu=ints([0, 2, 2, 5]),
                replace_from=0,
                replace_to=1,
                out=out,
            )
            self.assertEqual(out.tolist(), [3, 3, 1, 1, 1])

    def test_build_inputs(self):
        results = (
            outputs(torch.int64, out_ids=(7,), out_positions=(7,))
            | outputs(torch.uint8, is_masked=(7,), is_rejected=(7,))
            | outputs(new_index=(4,), hidden_map=(5,))
        )
        given = {
            "ids": longs([10, 11, 12, 20, 21]),
            "positions": longs([4, 5, 6, 8, 9]),
            "next": longs([13, 22]),
        }
        self.call(
            "eagle_build_inputs",
            qs=ints([0, 3, 5]),
            last=ints([1, 4]),
            n=2,
            shift=1,
            mask_id=99,
            pad_id=-5,
            **given,
            **results,
        )
        self.assertEqual(
            listed(results),
            [
                [11, 13, 99, -5, 21, 22, 99],
                [4, 5, 6, 0, 8, 9, 10],
                [0, 0, 1, 0, 0, 0, 1],
                [0, 0, 0, 1, 0, 0, 0],
                [1, 2, 5, 6],
                [0, 1, 2, 4, 5],
            ],
        )
