// Shared memory, asynchronous copies and barriers.
#include "instructions.hpp"

namespace qc::sim {
namespace {

struct MemoryBarrier {
  uint16_t arrivals : 15;
  uint16_t parity : 1;
  int16_t missing_arrivals;
  int32_t missing_bytes;

  static MemoryBarrier& at(uint32_t address) {
    return *reinterpret_cast<MemoryBarrier*>(shared_pointer(address, sizeof(MemoryBarrier)));
  }

  void count(int arrived, int64_t bytes) {
    missing_arrivals -= arrived;
    missing_bytes -= bytes;
    if (missing_arrivals < 0) fail("an mbarrier had too many arrivals");
    if (missing_arrivals != 0 || missing_bytes != 0) return;
    parity ^= 1;
    missing_arrivals = arrivals;
  }
};

const uint8_t* aligned_global(uint64_t address, uint32_t alignment = 16) {
  if (address % alignment != 0) fail("a copy's source is misaligned");
  return reinterpret_cast<const uint8_t*>(address);
}

void copy_async(const Operands& all) {
  const uint32_t size = all[2];
  uint8_t* to = shared_pointer(all[0], size);
  const uint32_t bytes = all.count() > 3 ? all[3] : size;
  const uint8_t* from = bytes > 0 ? aligned_global(all.wide(1), size) : to;
  std::memset(to, 0xFF, size);
  thread_copies().add([=] {
    std::memset(to, 0, size);
    std::memcpy(to, from, bytes);
  });
}

void finish_copies() {
  thread_copies().commit();
  thread_copies().finish(0);
}

void copy_bulk(const Operands& all) {
  if (all[2] % 16 != 0) fail("a bulk copy is not whole pieces");
  std::memcpy(shared_pointer(all[0], all[2]), aligned_global(all.wide(1)), all[2]);
  MemoryBarrier::at(all[3]).count(0, all[2]);
}

void copy_box(const Operands& all, int rank, uint32_t to, uint32_t barrier) {
  const auto& tensor = *reinterpret_cast<const TensorDescription*>(all.wide(1));
  if (to % 128 != 0) fail("a box is misaligned");
  for (uint32_t row = 0; row < tensor.box[1]; ++row) {
    const uint8_t* from = tensor.data;
    bool inside = true;
    for (int axis = 1; axis < rank; ++axis) {
      const uint32_t index = all[2 + axis] + (axis == 1 ? row : 0);
      inside = inside && index < tensor.extents[axis];
      from += index * tensor.strides[axis - 1];
    }
    for (uint32_t byte = 0; byte < 128; byte += 16) {
      uint8_t* piece = shared_pointer(swizzled(to + 128 * row + byte), 16);
      const int64_t first = all[2] * tensor.element_bytes + byte;
      const int64_t left = static_cast<int64_t>(tensor.extents[0] * tensor.element_bytes) - first;
      std::memset(piece, 0, 16);
      if (inside && left > 0) std::memcpy(piece, from + first, std::min<int64_t>(left, 16));
    }
  }
  MemoryBarrier::at(barrier).count(0, 128 * tensor.box[1]);
}

Action find_copy(const Opcode& opcode) {
  if (opcode.is("cp.async.cg.") || opcode.is("cp.async.ca.")) return copy_async;
  if (opcode.is("cp.async.commit_group")) return [](const Operands&) { thread_copies().commit(); };
  if (opcode.is("cp.async.wait_group")) return [](const Operands& all) { thread_copies().finish(all[0]); };
  if (opcode.is("cp.async.wait_all")) return [](const Operands&) { finish_copies(); };
  if (opcode.is("cp.async.mbarrier.arrive.noinc")) {
    return [](const Operands& all) {
      finish_copies();
      MemoryBarrier::at(all[0]).count(1, 0);
    };
  }
  if (opcode.is("cp.async.bulk.shared")) return copy_bulk;
  if (!opcode.is("cp.async.bulk.tensor")) return {};
  return [rank = opcode.has(".2d.") ? 2 : 4, multicasts = opcode.has("multicast")](const Operands& all) {
    if (!multicasts) return copy_box(all, rank, all[0], all[2 + rank]);
    for (uint32_t block = 0; block < 16; ++block) {
      if ((all[3 + rank] >> block & 1) != 0)
        copy_box(all, rank, remote_address(all[0], block), remote_address(all[2 + rank], block));
    }
  };
}

Action find_memory_barrier(const Opcode& opcode) {
  if (opcode.is("mbarrier.init")) {
    return [](const Operands& all) {
      MemoryBarrier::at(all[0]) = {static_cast<uint16_t>(all[1]), 0, static_cast<int16_t>(all[1]), 0};
    };
  }
  if (opcode.is("mbarrier.arrive.expect_tx"))
    return [](const Operands& all) { MemoryBarrier::at(all[0]).count(1, -all.wide(1)); };
  if (opcode.is("mbarrier.arrive"))
    return [](const Operands& all) { MemoryBarrier::at(all[0]).count(all.count() > 1 ? all[1] : 1, 0); };
  if (!opcode.has("_wait.parity")) return {};
  return [](const Operands& all) { wait_until([&] { return MemoryBarrier::at(all[0]).parity != all[1]; }); };
}

void load_shared(const Operands& all) {
  const size_t words = all.count() - 1;
  const auto* from = reinterpret_cast<const uint32_t*>(shared_pointer(all[words], 4 * words));
  for (size_t i = 0; i < words; ++i) all.set(i, from[i]);
}

void store_remotely(const Operands& all) {
  auto* to = reinterpret_cast<uint32_t*>(shared_pointer(all[0], 16));
  for (size_t i = 0; i < 4; ++i) to[i] = all[1 + i];
  MemoryBarrier::at(all[5]).count(0, 16);
}

void elect(const Operands& all) {
  sync_warp(~0U);
  all.set<uint32_t>(0, threadIdx.x % 32 == 0 ? 1 : 0);
}

}  // namespace

Action find_copy_or_barrier(const Opcode& opcode) {
  if (opcode.is("cp.async.")) return find_copy(opcode);
  if (opcode.is("mbarrier.")) return find_memory_barrier(opcode);
  if (opcode.is("ld.shared")) return load_shared;
  if (opcode.is("st.async.")) return store_remotely;
  if (opcode.is("elect.")) return elect;
  if (opcode.is("mapa.")) return [](const Operands& all) { all.set(0, remote_address(all[1], all[2])); };
  if (opcode.is("bar."))
    return [waits = opcode.is("bar.sync")](const Operands& all) { sync_block(all[0], all[1], waits); };
  if (opcode.is("barrier.cluster.arrive")) return [](const Operands&) { arrive_in_cluster(); };
  if (opcode.is("barrier.cluster.wait")) return [](const Operands&) { wait_for_cluster(); };
  return {};
}

}  // namespace qc::sim
