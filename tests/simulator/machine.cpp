#include "machine.hpp"

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>

#include <cstring>
#include <iostream>
#include <map>
#include <mutex>

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace qc::sim {
namespace {

using boost::context::fiber;

// A block's shared memory: | dynamic | guard | static |. It starts as NaN.
constexpr size_t static_bytes = 48 << 10;
constexpr size_t guard_bytes = 4 << 10;
constexpr uint8_t unwritten = 0xFF;

struct Barrier {
  int arrivals = 0;
  int round = 0;

  // Whether that round has ended, which it does when there are enough arrivals.
  bool passed(int own_round, int needed) {
    if (round == own_round && arrivals >= needed) *this = {0, round + 1};
    return round != own_round;
  }
};

struct Block {
  uint3 index;
  int live_threads;
  std::vector<uint8_t> memory;
  std::array<Barrier, 16> barriers{};
  std::map<const void*, size_t> statics{};
  size_t used_static_bytes = 0;

  uint8_t* shared() { return memory.data() + (-reinterpret_cast<uintptr_t>(memory.data()) & 1023); }
};

struct Thread {
  Block* block = nullptr;
  int index = 0;
  fiber context;  // empty once it has ended
  bool ended = true;
  uint32_t meeting = 0;
  const void* brought = nullptr;
  int cluster_arrivals = 0;
  LateWork copies;
};

struct Warp {
  std::array<Thread, 32> lanes;
  LateWork products;
};

struct Cluster {
  size_t dynamic_bytes;
  std::vector<Block> blocks{};
  std::deque<Warp> warps{};
  int ended_rounds = 0;  // of its barrier
  uint64_t progress = 0;

  [[nodiscard]] size_t static_offset() const { return (dynamic_bytes + 15) / 16 * 16 + guard_bytes; }
};

Cluster* cluster = nullptr;
Warp* warp = nullptr;
Thread* thread = nullptr;
fiber scheduler;

int live_in_cluster() {
  int count = 0;
  for (const Block& block : cluster->blocks) count += block.live_threads;
  return count;
}

void start(Thread& fresh, const Launch& launch) {
  static boost::context::pooled_fixedsize_stack stacks(256 << 10);
  fresh.ended = false;
  fresh.context = fiber(std::allocator_arg, stacks, [&launch](fiber&& caller) {
    scheduler = std::move(caller);
    ++cluster->progress;
    launch.kernel();
    thread->ended = true;
    --thread->block->live_threads;
    return std::move(scheduler);
  });
}

// A warp runs as far ahead as it can, so that a missing barrier gives a wrong result.
void advance(Warp& chosen) {
  warp = &chosen;
  for (uint64_t before = ~cluster->progress; before != cluster->progress;) {
    before = cluster->progress;
    for (Thread& lane : chosen.lanes) {
      if (lane.ended) continue;
      thread = &lane;
      threadIdx = {static_cast<unsigned>(lane.index), 0, 0};
      blockIdx = lane.block->index;
      lane.context = std::move(lane.context).resume();
    }
  }
}

void run_cluster(const Launch& launch, uint3 first, bool backwards) {
  Cluster own{static_cast<size_t>(launch.shared_bytes)};
  cluster = &own;
  for (unsigned rank = 0; rank < static_cast<unsigned>(launch.cluster_blocks); ++rank) {
    own.blocks.push_back({{first.x + rank, first.y, first.z},
                          launch.threads,
                          std::vector<uint8_t>(1024 + own.static_offset() + static_bytes, unwritten)});
  }
  for (Block& block : own.blocks) {
    for (int index = 0; index < launch.threads; ++index) {
      Thread& fresh = (index % 32 == 0 ? own.warps.emplace_back() : own.warps.back()).lanes[index % 32];
      fresh.block = &block;
      fresh.index = index;
      start(fresh, launch);
    }
  }
  while (live_in_cluster() > 0) {
    const uint64_t before = own.progress;
    for (size_t i = 0; i < own.warps.size(); ++i)
      advance(own.warps[backwards ? own.warps.size() - 1 - i : i]);
    if (own.progress == before) fail("every thread waits");
  }
  for (Block& block : own.blocks) {
    const uint8_t* guard = block.shared() + own.dynamic_bytes;
    if (std::count(guard, guard + guard_bytes, unwritten) != guard_bytes)
      fail("wrote past its shared memory");
  }
}

}  // namespace

void fail(const std::string& message) {
  std::cerr << "simulator: block " << blockIdx.x << ", thread " << threadIdx.x << ": " << message << '\n';
  std::abort();
}

void LateWork::finish(size_t pending_groups) {
  for (; groups_.size() > pending_groups; groups_.pop_front()) {
    for (const auto& work : groups_.front()) work();
  }
}

LateWork& thread_copies() { return thread->copies; }
LateWork& warp_products() { return warp->products; }

void wait_until(const std::function<bool()>& holds) {
  while (!holds()) scheduler = std::move(scheduler).resume();
  ++cluster->progress;
}

void meet_in_warp(uint32_t lanes, const void* own, const std::function<void(const Lanes&)>& together) {
  if ((lanes >> thread->index % 32 & 1) == 0) fail("the mask leaves out its own lane");
  thread->meeting = lanes;
  thread->brought = own;
  wait_until([&] {
    if (thread->meeting == 0) return true;
    Lanes all{};
    for (int i = 31; i >= 0; --i) {
      const Thread& other = warp->lanes[i];
      if ((lanes >> i & 1) == 0 || other.ended) continue;
      if (other.meeting != lanes) return false;
      all[i] = other.brought;
    }
    together(all);
    for (int i = 0; i < 32; ++i) warp->lanes[i].meeting &= (lanes >> i & 1) != 0 ? 0 : ~0U;
    return true;
  });
}

void sync_warp(uint32_t lanes) {
  meet_in_warp(lanes, nullptr, [](const Lanes&) {});
}

uint64_t shuffle(uint32_t lanes, uint64_t value, int source) {
  struct Request {
    uint64_t value;
    int source;
    mutable uint64_t result;
  } const own{value, source, 0};
  meet_in_warp(lanes, &own, [](const Lanes& all) {
    for (const void* each : all) {
      const auto* request = static_cast<const Request*>(each);
      if (request == nullptr) continue;
      const auto* other = static_cast<const Request*>(all[request->source]);
      request->result = other != nullptr ? other->value : ~uint64_t{0};
    }
  });
  return own.result;
}

uint32_t ballot(uint32_t lanes, bool vote) {
  struct Request {
    bool vote;
    mutable uint32_t result;
  } const own{vote, 0};
  meet_in_warp(lanes, &own, [](const Lanes& all) {
    uint32_t votes = 0;
    for (int i = 0; i < 32; ++i)
      votes |= all[i] != nullptr && static_cast<const Request*>(all[i])->vote ? 1U << i : 0;
    for (const void* each : all) {
      if (each != nullptr) static_cast<const Request*>(each)->result = votes;
    }
  });
  return own.result;
}

void sync_block(int barrier, int threads, bool waits) {
  Block& block = *thread->block;
  Barrier& chosen = block.barriers.at(barrier);
  const int round = chosen.round;
  ++chosen.arrivals;
  wait_until([&] { return chosen.passed(round, threads > 0 ? threads : block.live_threads) || !waits; });
}

void arrive_in_cluster() { ++thread->cluster_arrivals; }

// A thread may arrive and then end without waiting.
void wait_for_cluster() {
  wait_until([] {
    if (cluster->ended_rounds >= thread->cluster_arrivals) return true;
    for (const Warp& each : cluster->warps) {
      const auto is_late = [](const Thread& lane) {
        return !lane.ended && lane.cluster_arrivals < thread->cluster_arrivals;
      };
      if (std::ranges::any_of(each.lanes, is_late)) return false;
    }
    cluster->ended_rounds = thread->cluster_arrivals;
    return true;
  });
}

uint8_t* dynamic_shared() { return thread->block->shared(); }

void* static_shared(const void* key, size_t bytes) {
  Block& block = *thread->block;
  const auto [found, is_new] = block.statics.try_emplace(key, block.used_static_bytes);
  if (is_new) block.used_static_bytes += (bytes + 15) / 16 * 16;
  if (block.used_static_bytes > static_bytes) fail("too much static shared memory");
  return block.shared() + cluster->static_offset() + found->second;
}

uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(static_cast<const uint8_t*>(pointer) - thread->block->shared());
}

uint8_t* shared_pointer(uint32_t address, size_t bytes) {
  const uint32_t offset = address & 0xFFFFFF;
  const bool is_static = offset >= cluster->static_offset();
  if (offset + bytes > (is_static ? cluster->static_offset() + static_bytes : cluster->dynamic_bytes))
    fail("an address is outside shared memory");
  if (bytes > 0 && offset % std::min<size_t>(bytes, 16) != 0) fail("a shared address is misaligned");
  Block& block = address == offset ? *thread->block : cluster->blocks.at((address >> 24) - 1);
  if (block.live_threads == 0) fail("the other block has ended");
  return block.shared() + offset;
}

void run(const Launch& launch) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  static bool backwards = false;
  gridDim = launch.blocks;
  blockDim = dim3(launch.threads);
  for (unsigned z = 0; z < gridDim.z; ++z) {
    for (unsigned y = 0; y < gridDim.y; ++y) {
      for (unsigned x = 0; x < gridDim.x; x += launch.cluster_blocks)
        run_cluster(launch, {x, y, z}, backwards = !backwards);
    }
  }
}

}  // namespace qc::sim
