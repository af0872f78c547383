import importlib.util
import math
import unittest

import torch
from checks import FLOATS, Case, ints, like, normal, poisoned
from drawing import gumbel

from bench.method.calls import FAULT_INDEX

LENGTHS = (700, 0, 1, 45)


class Transforms(Case):
    def changed(self, operation, logits, **named):
        out = like(logits)
        self.call(operation, logits=logits, out=out, **named)
        return out


@unittest.skipUnless(importlib.util.find_spec("transformers"), "needs transformers")
class LikeTransformers(Transforms):
    def setUp(self):
        super().setUp()
        from transformers.generation import logits_process

        self.theirs = logits_process
        self.logits = normal(3, 2500, size=2)
        self.ids = torch.randint(2045, 2052, (3, 200))
        self.history = {"history": self.ids.int(), "history_len": ints([200] * 3)}

    def test_filters_of_a_draw(self):
        def check(choice):
            name, value, warper = choice
            kept = warper(value)(self.ids, self.logits.clone())
            for seed in range(8):
                token = poisoned(3, dtype=torch.int32)
                self.call("sample_categorical", logits=self.logits, token=token, seed=seed, **{name: value})
                noise = torch.stack([gumbel(seed, row, 2500) for row in range(3)])
                self.assertEqual(token.tolist(), (kept + noise).argmax(1).tolist())

        t = self.theirs
        self.each(
            check,
            choice=(
                ("top_k", 9, t.TopKLogitsWarper),
                ("top_p", 0.4, t.TopPLogitsWarper),
                ("min_p", 0.2, t.MinPLogitsWarper),
                ("typical_p", 0.3, t.TypicalLogitsWarper),
            ),
        )

    def test_truncation(self):
        for mode, warper in (
            ("epsilon", self.theirs.EpsilonLogitsWarper(3e-4)),
            ("eta", self.theirs.EtaLogitsWarper(3e-4, device=self.logits.device)),
        ):
            ours = self.changed("logits_truncate", self.logits, mode=mode, value=3e-4)
            self.assert_bits(ours, warper(self.ids, self.logits.clone()))

    def test_repetition(self):
        ours = self.changed("logits_penalties", self.logits, repetition=1.3, **self.history)
        self.assert_elements(
            ours, self.theirs.RepetitionPenaltyLogitsProcessor(1.3)(self.ids, self.logits.clone())
        )

    def test_ngrams(self):
        for n in (1, 2, 3, 4):
            ours = self.changed("logits_no_repeat_ngram", self.logits, n=n, **self.history)
            self.assert_bits(ours, self.theirs.NoRepeatNGramLogitsProcessor(n)(self.ids, self.logits.clone()))

    def test_bad_words(self):
        words = [[7], [*self.ids[0, -2:].tolist(), 2400], [self.ids[1, -1].item(), 9], [1, 2, 3]]
        padded = ints([word + [0] * (3 - len(word)) for word in words]).expand(3, -1, -1)
        lengths = ints([len(word) for word in words]).expand(3, -1)
        ours = self.changed("logits_bad_words", self.logits, words=padded, word_len=lengths, **self.history)
        self.assert_bits(ours, self.theirs.NoBadWordsLogitsProcessor(words, 0)(self.ids, self.logits.clone()))


class ByDefinition(Transforms):
    def histories(self, low, high):
        ids = torch.randint(low, high, (len(LENGTHS), max(LENGTHS))).int()
        return [row[:n].tolist() for row, n in zip(ids, LENGTHS, strict=True)], {
            "history": ids,
            "history_len": ints(LENGTHS),
        }

    def test_penalties(self):
        def check(dtype):
            logits, bias = normal(4, 2100, dtype=dtype), normal(2100, dtype=dtype)
            seen, named = self.histories(2000, 2110)
            prompts, parents = (100, 0, 1, 40), (3, 0, 0, 2)
            expected = logits.double() + bias
            for row, parent in zip(expected, parents, strict=True):
                later = seen[parent][prompts[parent] :]
                for token in {token for token in seen[parent] if token < 2100}:
                    row[token] *= 1 / 1.5 if row[token] > 0 else 1.5
                    row[token] -= 0.25 * (token in later) + 0.125 * later.count(token)
                if len(later) < 6:
                    row[5] = -math.inf
            numbers = {
                "repetition": 1.5,
                "presence": torch.full((4,), 0.25),
                "frequency": 0.125,
                "eos_id": 5,
                "min_length": 6,
            }
            self.call(
                "logits_penalties",
                logits=logits,
                out=logits,
                bias=bias,
                prompt_len=ints(prompts),
                parent=ints(parents),
                **numbers,
                **named,
            )
            self.assert_elements(logits, expected)

        self.each(check, dtype=FLOATS)

    def test_a_history_that_is_too_long(self):
        named = {
            "logits": normal(1, 4),
            "out": poisoned(1, 4),
            "history": ints([[1, 2]]),
            "history_len": ints([3]),
        }
        self.assert_fault(
            FAULT_INDEX, "history_len[0] has the value 3", "logits_no_repeat_ngram", n=1, **named
        )

    def test_grammar(self):
        logits, words = normal(2, 2100), torch.randint(-(2**31), 2**31, (2, 66)).int()
        kept = (words[..., None] >> torch.arange(32) & 1).flatten(1)[:, :2100] == 1
        self.assert_bits(self.changed("grammar_mask", logits, bitmask=words), logits.where(kept, -math.inf))

    def test_dry(self):
        def check(most, occurrences):
            logits, breaker = normal(4, 9), torch.arange(9) == 3
            seen, named = self.histories(0, 4)
            expected = logits.double()
            for row, h in zip(expected, seen, strict=True):
                longest = {}
                for i in [i for i in range(len(h) - 2, -1, -1) if h[i] == h[-1] != 3][:occurrences]:
                    m = 0
                    while m <= i and m < most and h[i - m] == h[-1 - m] != 3:
                        m += 1
                    longest[h[i + 1]] = max(m, longest.get(h[i + 1], 0))
                for token, m in longest.items():
                    row[token] -= 0.8 * 1.75 ** (m - 2) if m >= 2 and token != 3 else 0
            ours = self.changed(
                "logits_dry",
                logits,
                breaker=breaker,
                multiplier=0.8,
                max_ngram=most,
                max_occurrences=occurrences,
                **named,
            )
            self.assert_elements(ours, expected)

        self.each(check, most=(3, 50, 51), occurrences=(5, 1000))

    def test_truncation(self):
        logits = normal(3, 1500, size=3)
        logits[0, 9:] = -math.inf
        z, apply = logits.double(), torch.tensor([True, True, False])
        p, top = z.softmax(1), z.amax(1, keepdim=True)
        deviations = torch.stack([row[row.isfinite()].std() for row in z])[:, None]
        masks = {
            ("top_n_sigma", 1.5): z < top - 1.5 * deviations,
            ("top_a", 0.2): p < 0.2 * p.amax(1, keepdim=True).square(),
            ("epsilon", 0.99): z < top,
            ("xtc", 0.02): (p > p.where(p >= 0.02, math.inf).amin(1, keepdim=True)) & apply[:, None],
            ("xtc", 0.0): p < 0,
        }
        for (mode, value), mask in masks.items():
            ours = self.changed("logits_truncate", logits, mode=mode, value=value, apply=apply)
            self.assert_bits(ours, logits.masked_fill(mask, -math.inf))

    def test_quadratic(self):
        logits = normal(2, 1500)
        logits[0, 3] = -math.inf
        top = logits.double().amax(1, keepdim=True)
        below = logits - top
        self.assert_bits(self.changed("logits_quadratic", logits, factor=0.0), logits)
        ours = self.changed("logits_quadratic", logits, factor=0.3, curve=1.5)
        self.assert_elements(ours, top - 0.225 * below**2 + 0.075 * below**3)

    def test_skew(self):
        probs = normal(2, 5000).softmax(1)
        probs[0, :3] = 0
        powers = probs.double().cumsum(1) ** math.exp(0.7)
        self.call("probs_skew", probs=probs, out=probs, skew=0.7)
        self.assert_rows(probs, powers.diff(prepend=powers[:, :1] * 0))


class Beams(Case):
    def test_advance(self):
        logits, score = normal(3, 16, 700, size=2), -torch.rand(3, 16)
        finished = torch.rand(3, 16) < 0.2
        score[1, 1:], finished[1], logits[1, 0, 5:] = -math.inf, False, -math.inf
        offers = score[..., None] + logits.double().log_softmax(-1)
        offers[finished] = -math.inf
        offers[..., 4] = score.where(finished, offers[..., 4])
        best, places = (x[:, :16] for x in offers.flatten(1).sort(descending=True, stable=True))
        token, parent, new_score = *poisoned(2, 3, 16, dtype=torch.int32), poisoned(3, 16)
        self.call(
            "beam_advance",
            logits=logits,
            score=score,
            finished=finished,
            pad_id=4,
            token=token,
            parent=parent,
            new_score=new_score,
        )
        self.assertEqual(token.tolist(), (places % 700).where(best.isfinite(), -1).tolist())
        self.assertEqual(parent.tolist(), (places // 700).where(best.isfinite(), torch.arange(16)).tolist())
        self.assert_elements(new_score, best)

    def test_reorder(self):
        named = {"parent": ints([[1, 1], [1, 0]]), "block_table": ints([[0, 1], [2, 3], [4, -1], [6, 7]])}
        table, pairs = poisoned(4, 2, dtype=torch.int32), poisoned(8, 2, dtype=torch.int64)
        self.call("beam_reorder_kv", table=table, **named)
        self.assertEqual(table.tolist(), [[2, 3], [2, 3], [6, 7], [4, -1]])
        self.call(
            "beam_reorder_kv", mode="copy_pairs", page=4, seq_lens=ints([4, 4, 5, 5]), pairs=pairs, **named
        )
        none = [-1, -1]
        self.assertEqual(pairs.tolist(), [[2, 0], none, none, none, [6, 4], none, [4, 6], none])
