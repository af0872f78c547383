// The PTX that the simulator knows, by group. Each finder gives an empty action for an opcode of another.
#pragma once

#include <quixicore/sdk/format/elements.hpp>

#include "machine.hpp"

namespace qc::sim {

class Operands {
 public:
  Operands(const std::vector<Instruction::Argument>& arguments, const Operand* given)
      : arguments_(arguments), given_(given) {}

  [[nodiscard]] size_t count() const { return arguments_.size(); }
  [[nodiscard]] uint64_t wide(size_t i) const {
    return arguments_[i].is_literal ? arguments_[i].number : given_[arguments_[i].number].bits;
  }
  [[nodiscard]] uint32_t operator[](size_t i) const { return static_cast<uint32_t>(wide(i)); }
  [[nodiscard]] float real(size_t i) const { return sdk::float_from_bits((*this)[i]); }
  [[nodiscard]] void* place(size_t i) const { return given_[arguments_[i].number].place; }

  template <class T>
  void set(size_t i, T value) const {
    std::memcpy(place(i), &value, sizeof value);
  }

 private:
  const std::vector<Instruction::Argument>& arguments_;
  const Operand* given_;
};

struct Opcode {
  std::string text;

  [[nodiscard]] bool is(std::string_view start) const { return text.starts_with(start); }
  [[nodiscard]] bool has(std::string_view part) const { return text.find(part) != std::string::npos; }
};

Action find_arithmetic(const Opcode& opcode);
Action find_copy_or_barrier(const Opcode& opcode);
Action find_matrix_instruction(const Opcode& opcode);

// What the simulated driver puts in a CUtensorMap.
struct TensorDescription {
  const uint8_t* data;
  uint64_t element_bytes;
  uint64_t extents[4];
  uint64_t strides[3];
  uint32_t box[2];
};

// The 128-byte swizzle.
constexpr uint32_t swizzled(uint32_t address) { return address ^ (address >> 7 & 7) << 4; }

}  // namespace qc::sim
