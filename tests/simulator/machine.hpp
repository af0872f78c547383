// The threads, warps and blocks of the cluster that is running.
#pragma once

#include <array>
#include <deque>
#include <string>

#include "simulator.hpp"

namespace qc::sim {

// Ends the process, naming the thread.
[[noreturn]] void fail(const std::string& message);

// Asynchronous work is done as late as the kernel allows, so that a missing wait gives a wrong result.
class LateWork {
 public:
  void add(std::function<void()> work) { open_.push_back(std::move(work)); }
  void commit() { groups_.push_back(std::exchange(open_, {})); }
  void finish(size_t pending_groups);

 private:
  std::vector<std::function<void()>> open_;
  std::deque<std::vector<std::function<void()>>> groups_;
};

// Each lane's own data, or null for one that takes no part.
using Lanes = std::array<const void*, 32>;

// When all of `lanes` have come, one of them calls `together`.
void meet_in_warp(uint32_t lanes, const void* own, const std::function<void(const Lanes&)>& together);
void wait_until(const std::function<bool()>& holds);
void arrive_in_cluster();
void wait_for_cluster();
LateWork& thread_copies();
LateWork& warp_products();

// The place in block `rank` of the cluster that matches this address.
constexpr uint32_t remote_address(uint32_t address, uint32_t rank) {
  return (address & 0xFFFFFF) | (rank + 1) << 24;
}

struct Launch {
  dim3 blocks;
  int threads;
  int shared_bytes;
  int cluster_blocks;
  std::function<void()> kernel;
};

void run(const Launch& launch);

}  // namespace qc::sim
