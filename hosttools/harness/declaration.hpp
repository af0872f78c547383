// An operation's declaration, as far as it says how to call the operation and judge its results.
#pragma once

#include <quixicore/quixicore.hpp>

#include "registry/expression.hpp"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace qc::harness {

enum class Access { in, out, inout };
enum class Strides { rows, dense, any };
enum class Fill {
  normal,
  positive,
  bytes,
  permutation,
  index,
  offsets,
  distinct,
  ascending,
  descending,
  finite,
  earlier,
  later,
  small,
  decay
};
enum class Compare { elements, rows, bits, codes };
enum class IfBad { fault, skips, spreads, may_pass, drops };

struct Dimension {
  std::string name;
  bool bounded = false;
};

// An attribute whose value is one of a few words.
struct Choice {
  std::string name;
  std::vector<std::string> values;
  bool is_dtype = false;
};

// A tensor, or weights.
struct Parameter {
  std::string name;
  Access access = Access::in;
  bool optional = false;

  Strides strides = Strides::dense;
  Fill fill = Fill::normal;
  std::string limit;
  Compare compare = Compare::bits;
  std::optional<IfBad> if_bad;  // nothing: the dtype and the fill say

  bool is_weights = false;
  std::string format_attribute;
  std::vector<std::string> shape;
  std::optional<Layout> layout;  // nothing: either
  bool has_planes = true;
};

// An attribute that may be given as a tensor, whose values only the kernel can check.
struct TensorAttribute {
  std::string name;
  qc_dtype dtype = QC_F32;
  std::vector<std::string> shape;
  std::optional<double> usual, min, max;
};

struct Kernel {
  std::string name;    // "plugin/name"
  std::string format;  // empty: it serves all
  int32_t device_type = QC_CPU;
  int32_t min_arch = 0;
  int32_t max_arch = INT32_MAX;
};

struct Declaration {
  std::string name;
  std::vector<Dimension> dims;
  std::vector<Choice> choices;
  std::vector<std::string> flags;
  std::vector<std::string> integers;
  std::vector<std::string> required_reals;
  std::vector<TensorAttribute> tensor_attributes;
  std::vector<std::string> format_attributes;
  std::vector<std::string> own_formats;  // words that `format` takes beside the registered formats
  registry::Scope scope;                 // the names that the rules may use
  std::vector<registry::Expression> rules;
  std::vector<Parameter> parameters;
  std::vector<Kernel> kernels;
};

Declaration read_declaration(const Registry& registry, const std::string& operation);

// The one that the plan chose, as "plugin/name".
std::string kernel_of(const Plan& plan);

// Those that serve the format and can run on the device.
std::vector<Kernel> kernels_for(const Registry& registry, const Declaration& declaration,
                                const std::string& format, Device device);

using Numbers = std::map<std::string, int64_t>;

// A manifest's arithmetic.
int64_t evaluate(const std::string& expression, const Numbers& names);

}  // namespace qc::harness
