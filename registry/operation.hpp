// An operation's declaration. Each of its names has a slot: dimensions, attributes, weights, then tensors.
#pragma once

#include "registry/expression.hpp"

namespace qc::registry {

inline constexpr size_t kMaxNames = 48;
inline constexpr size_t kMaxWeights = 8;

// Each enum is followed by its spellings in manifests and descriptions.
enum class DimKind { fixed, bound, free };
inline constexpr std::array kDimKinds{"fixed", "bound", "free"};
enum class Type { integer, real, boolean, choice, dtype, format };
inline constexpr std::array kTypes{"int", "float", "bool", "choice", "dtype", "format"};
enum class Access { in, out, inout };
inline constexpr std::array kAccesses{"in", "out", "inout"};
enum class Strides { rows, dense, any };
inline constexpr std::array kStrides{"rows", "dense", "any"};
enum class WeightsLayout { any, canonical, prepared };
inline constexpr std::array kWeightsLayouts{"any", "canonical", "prepared"};

// One way for an argument to look. Weights have no dtype.
struct Form {
  std::vector<qc_dtype> dtypes;
  std::optional<size_t> dtype_slot;  // in place of dtypes
  Shape shape;
  std::optional<Expression> when;
};

struct Attribute {
  Type type = Type::integer;
  bool at_run = false;
  // Of kind QC_ARG_NONE when there is none. A default word is in default_word.
  qc_arg default_number{};
  qc_arg min{};
  qc_arg max{};
  std::string default_word;
  std::optional<size_t> default_slot;  // a dtype that follows another
  size_t block_slots = 0;              // of a format: block_length, block_bytes and block_rows start here
};

struct TestHints {
  const char* fill = nullptr;
  const char* compare = nullptr;
  const char* if_bad = nullptr;  // null when the dtype and the fill say
  std::optional<Expression> limit;
};

struct Parameter {
  std::string name;
  std::string description;
  bool optional = false;
  std::vector<Form> forms;  // of a tensor, of weights, or of an attribute's tensor
  Access access = Access::in;

  DimKind dim_kind = DimKind::free;
  Attribute attribute;

  Strides strides = Strides::rows;
  Mask may_alias = 0;
  TestHints hints;

  size_t format_slot = 0;
  WeightsLayout layout = WeightsLayout::any;
  bool planes = true;
};

struct Rule {
  Expression check;
  std::string message;
};

struct Operation {
  std::string name;
  std::string family;
  std::string description;
  Names aliases;
  Names contract_keys;
  Place place;
  std::vector<Parameter> parameters;
  Scope scope;  // the parameters, then the fields of formats
  std::vector<Rule> rules;

  Mask dims = 0;
  Mask attributes = 0;
  Mask weights = 0;
  Mask tensors = 0;
  Mask bounded = 0;
  Mask planned = 0;  // what a plan settles: all but free dimensions, run attributes, weights and tensors
  std::optional<size_t> format_slot;  // the attribute that takes part in kernel selection
  std::array<Mask, 32> slots_by_initial{};

  static size_t initial(const char* name) { return static_cast<unsigned char>(name[0]) % 32; }

  // On the path of every run.
  [[nodiscard]] std::optional<size_t> find(const char* wanted) const {
    for (Mask rest = slots_by_initial[initial(wanted)]; rest != 0; rest &= rest - 1) {
      const auto slot = static_cast<size_t>(std::countr_zero(rest));
      const char* name = parameters[slot].name.c_str();
      size_t i = 0;
      while (name[i] == wanted[i] && name[i] != '\0') ++i;
      if (name[i] == wanted[i]) return slot;
    }
    return std::nullopt;
  }

  [[nodiscard]] Names names_of(Mask slots) const;
};

// From an entry of `operations`. Throws ManifestError.
Operation parse_operation(const Node& node, const std::string& plugin_family);

std::vector<qc_dtype> parse_dtypes(const Node& node);

}  // namespace qc::registry
