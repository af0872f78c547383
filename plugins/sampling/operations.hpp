#pragma once

#include "beams.hpp"
#include "bookkeeping.hpp"
#include "draws.hpp"
#include "eagle.hpp"
#include "edits.hpp"
#include "lm_head.hpp"
#include "reshaping.hpp"
#include "speculation.hpp"

namespace qc::sampling {

template <class Device>
void add_operations(Plugin& plugin) {
  add_jobs<Device, SegmentMaxima, Argmax>(plugin, "argmax");
  add_jobs<Device, SurveyRows, SampleCategorical>(plugin, "sample_categorical");
  add_jobs<Device, Renormalise<false>>(plugin, "top_k_renorm");
  add_jobs<Device, Renormalise<true>>(plugin, "top_p_renorm");
  add_jobs<Device, Edit<Penalties>>(plugin, "logits_penalties");
  add_jobs<Device, Edit<GrammarMask>>(plugin, "grammar_mask");
  add_jobs<Device, Edit<BadWords>>(plugin, "logits_bad_words");
  add_jobs<Device, Edit<NoRepeatNgram>>(plugin, "logits_no_repeat_ngram");
  add_jobs<Device, Edit<Dry>>(plugin, "logits_dry");
  add_jobs<Device, Truncate>(plugin, "logits_truncate");
  add_jobs<Device, Quadratic>(plugin, "logits_quadratic");
  add_jobs<Device, Skew>(plugin, "probs_skew");
  add_jobs<Device, OfferTokens, ChooseBeams>(plugin, "beam_advance");
  add_jobs<Device, ReorderPages>(plugin, "beam_reorder_kv");
  add_jobs<Device, VerifyLine>(plugin, "speculative_verify");
  add_jobs<Device, BuildTree>(plugin, "speculative_tree_build");
  add_jobs<Device, VerifyTree>(plugin, "speculative_verify_tree");
  add_jobs<Device, Compact>(plugin, "speculative_compact");
  add_jobs<Device, NextToken>(plugin, "eagle_next_token");
  add_jobs<Device, PrepareInputs>(plugin, "eagle_prepare_inputs");
  add_jobs<Device, StepSlots>(plugin, "eagle_step_slots");
  add_jobs<Device, Expand>(plugin, "eagle_expand");
  add_jobs<Device, ClearInputs, BuildInputs>(plugin, "eagle_build_inputs");
  plugin.add<LmHead<Device>>("quantized_lm_head_sample", Device::type);
}

void add_cuda_operations(Plugin& plugin);

}  // namespace qc::sampling
