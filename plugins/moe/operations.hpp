#pragma once

#include "alignment.hpp"
#include "grouped.hpp"
#include "moving.hpp"

namespace qc::moe {

void add_layers(Plugin& plugin, int32_t device);
void add_product_by_ids(Plugin& plugin, int32_t device);

template <class Tasks, class Blocks>
void add_operations(Plugin& plugin) {
  add_jobs<Blocks, Route>(plugin, "moe_route_topk");
  add_jobs<Blocks, Align<false>>(plugin, "moe_align");
  add_jobs<Blocks, Align<true>>(plugin, "moe_lora_align");
  add_jobs<Tasks, Gather>(plugin, "moe_gather");
  add_jobs<Tasks, Finalize>(plugin, "moe_unpermute_weighted_reduce");
  add_jobs<Tasks, SignColumns, PermuteColumns>(plugin, "permute_cols");
  add_jobs<Tasks, QuantizeForExperts>(plugin, "moe_experts_quant");
  add_layers(plugin, Tasks::type);
  add_product_by_ids(plugin, Tasks::type);
}

void add_cuda_operations(Plugin& plugin);

}  // namespace qc::moe
