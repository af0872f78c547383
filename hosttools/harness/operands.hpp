// A case's arguments as dense bytes on the host, filled as the declaration says.
#pragma once

#include "common/weights.hpp"
#include "harness/case.hpp"

namespace qc::harness {

// A tensor, the packed bytes of weights, a plane of the weights before it, or an attribute's tensor.
struct Operand {
  enum class Kind { tensor, weights, plane, attribute };

  Kind kind = Kind::tensor;
  std::string name;
  Access access = Access::in;
  Strides strides = Strides::dense;
  Compare compare = Compare::bits;
  Tensor shape;          // for weights, a row of bytes
  Weights descriptor;    // of weights; borrows the format's name from the case
  host::Bytes contents;  // empty for an output
};

using Operands = std::vector<Operand>;

// f16, bf16 or f32.
bool is_float(qc_dtype dtype);
uint64_t dense_bytes(const Tensor& shape);

Numbers all_numbers(const Case& call);

// The case's dimensions and attributes, which it lends to the arguments.
std::vector<Arg> named_arguments(const Case& call);

// Without contents. The plan tells the tensors' shapes.
Operands declare_operands(const Registry& registry, const Declaration& declaration, const Case& call,
                          const Plan& plan);

class Filler {
 public:
  explicit Filler(Registry registry) : registry_(std::move(registry)) {}

  // Gives the inputs valid contents. A seed gives the same values in either layout.
  void fill(const Declaration& declaration, const Case& call, uint64_t seed, Operands& operands);

 private:
  host::OwnedWeights weights_like(const Weights& descriptor, uint64_t seed);

  Registry registry_;
  std::map<std::pair<std::string, uint64_t>, host::OwnedWeights> seeds_;
};

}  // namespace qc::harness
