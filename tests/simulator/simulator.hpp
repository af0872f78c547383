// What a translated kernel calls. The simulator runs CUDA kernels on the CPU, a fiber for each thread.
#pragma once

#include <vector_types.h>

#include <bit>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace qc::sim {

struct Operand {
  uint64_t bits;
  void* place;  // of an output
};

template <class T>
Operand input(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return {std::bit_cast<uint32_t>(value), nullptr};
  } else {
    return {value, nullptr};
  }
}

template <class T>
Operand output(T& value) {
  Operand operand{0, &value};
  __builtin_memcpy(&operand.bits, &value, sizeof value);
  return operand;
}

class Operands;
using Action = std::function<void(const Operands&)>;

// One statement of inline PTX.
class Instruction {
 public:
  struct Argument {
    bool is_literal;
    int64_t number;
  };

  explicit Instruction(std::string_view text);
  void operator()(std::initializer_list<Operand> operands) const;

 private:
  std::vector<Argument> arguments_;  // in the order in which the instruction names them
  Action action_;
};

uint8_t* dynamic_shared();
void* static_shared(const void* key, size_t bytes);
uint32_t shared_address(const void* pointer);
uint8_t* shared_pointer(uint32_t address, size_t bytes = 0);

template <class Place>
Place& static_shared() {
  static char key;
  return *static_cast<Place*>(static_shared(&key, sizeof(Place)));
}

// `threads` is 0 for all that have not ended.
void sync_block(int barrier, int threads, bool waits = true);
void sync_warp(uint32_t lanes);
uint64_t shuffle(uint32_t lanes, uint64_t value, int source);
uint32_t ballot(uint32_t lanes, bool vote);

// Copies a launch's arguments, and gives what each thread runs.
using Binder = std::function<std::function<void()>(void** arguments)>;
void add_kernel(const void* address, Binder binder);

// Each cast to `const void*` becomes one of these, so that a kernel's parameters are known.
inline const void* address_of(const void* data) { return data; }

template <class... Parameters>
const void* address_of(void (*kernel)(Parameters...)) {
  void* address = reinterpret_cast<void*>(kernel);
  add_kernel(address, [kernel](void** arguments) {
    const std::tuple<Parameters...> copies{*static_cast<const Parameters*>(*arguments++)...};
    return [kernel, copies] { std::apply(kernel, copies); };
  });
  return address;
}

}  // namespace qc::sim
#pragma GCC visibility pop
