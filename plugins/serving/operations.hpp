#pragma once

#include "copy_pages.hpp"
#include "embedding.hpp"
#include "indexer.hpp"
#include "insert_latent.hpp"
#include "rotate_and_insert.hpp"

namespace qc::serving {

template <class Device>
void add_rowwise_operations(Plugin& plugin) {
  add_jobs<Device, Scatter>(plugin, "kv_cache_scatter");
  add_jobs<Device, Gather>(plugin, "kv_cache_gather");
  add_jobs<Device, PutPagesAside, CopyPages>(plugin, "kv_cache_copy_blocks");
  add_jobs<Device, RotateAndScatter>(plugin, "rope_kv_insert");
  add_jobs<Device, InsertLatent>(plugin, "mla_kv_insert");
  add_jobs<Device, InsertIndexerKeys>(plugin, "indexer_k_quant_cache");
  add_jobs<Device, GatherIndexerKeys>(plugin, "indexer_k_gather");
  add_jobs<Device, EmbeddingLookup>(plugin, "embedding_lookup");
  add_jobs<Device, ClearOccurrences, FindOccurrences, EmbeddingGradient>(plugin, "embedding_backward");
}

void add_cuda_rowwise(Plugin& plugin);

}  // namespace qc::serving
