#include "weights.hpp"

#include "registry/dtype.hpp"

#include <cstring>

namespace qc::core {
namespace {

using registry::Format;
using registry::Plane;
using registry::WeightsLayout;

// Leaves a plugin's size arithmetic room for its padding.
constexpr int64_t kMostWeights = int64_t{1} << 48;
constexpr uint64_t kPreparedAlignment = 16;

size_t find_plane(const Format& format, std::string_view name) {
  const auto found = std::ranges::find(format.planes, name, &Plane::name);
  if (found != format.planes.end()) return static_cast<size_t>(found - format.planes.begin());
  Names names;
  for (const Plane& plane : format.planes) names.push_back(plane.name);
  fail(QC_INVALID_ARGUMENT, format.name, " has no plane ", quote(name), suggest_or_list(name, names));
}

// Returns the rank.
size_t plane_shape(const Plane& plane, const qc_weights& weights, bool expert_axis, int64_t* shape) {
  Bindings sizes;
  sizes.set(registry::kPlaneRows, weights.rows);
  sizes.set(registry::kPlaneCols, weights.cols);
  size_t rank = 0;
  if (expert_axis) shape[rank++] = weights.experts;
  for (const registry::Expression& axis : plane.shape) {
    const registry::Outcome extent = axis.evaluate(sizes);
    shape[rank++] = extent.known() ? extent.value : -1;
  }
  if (!extents_fit({shape, rank}, kMostElements)) {
    fail(QC_INVALID_SHAPE, "the plane ", plane.name, " would be [", join(registry::texts_of(plane.shape)),
         "] with N = ", weights.rows, ", K = ", weights.cols, ", which is undefined, negative or too large");
  }
  return rank;
}

void check_plane(const Plane& plane, const qc_weights& weights, const qc_tensor& tensor) {
  if (std::ranges::find(plane.dtypes, tensor.dtype) == plane.dtypes.end()) {
    Names dtypes;
    for (const qc_dtype dtype : plane.dtypes) dtypes.emplace_back(registry::dtype_info(dtype).name);
    fail(QC_UNSUPPORTED_DTYPE, plane.name, " is ", registry::dtype_info(tensor.dtype).name, ", but must be ",
         join(dtypes, " or "));
  }
  const std::span actual(tensor.shape, static_cast<size_t>(tensor.rank));
  const bool expert_axis = weights.experts != 1 || actual.size() == plane.shape.size() + 1;
  std::array<int64_t, QC_MAX_RANK> shape{};
  const std::span wanted(shape.data(), plane_shape(plane, weights, expert_axis, shape.data()));
  if (!std::ranges::equal(actual, wanted)) {
    fail(QC_INVALID_SHAPE, plane.name, " is ", shape_text(actual), ", but must be ", shape_text(wanted));
  }
}

void add_planes(const Format& format, const qc_weights& weights, bool written, WeightsView& view,
                Footprint& footprint) {
  if (weights.plane_count != 0) not_null(weights.planes, "planes");
  for (const qc_arg& arg : std::span(weights.planes, weights.plane_count)) {
    if (arg.kind == QC_ARG_NONE) continue;
    const size_t index = find_plane(format, &not_null(arg.name, "a plane's name"));
    if (arg.kind != QC_ARG_TENSOR) fail(QC_INVALID_ARGUMENT, "the plane ", arg.name, " must be a tensor");
    qc_arg& slot = view.plane_args[index];
    if (slot.kind != QC_ARG_NONE) fail(QC_INVALID_ARGUMENT, "the plane ", arg.name, " is given twice");
    const qc_tensor& tensor = checked_tensor(arg.value.tensor, arg.name);
    check_plane(format.planes[index], weights, tensor);
    footprint.add_tensor(slot.name, tensor, registry::Strides::dense, written, view.planes[index]);
    slot = qc_arg_tensor(slot.name, &view.planes[index]);
  }
  for (size_t index = 0; index < format.planes.size(); ++index) {
    if (!format.planes[index].optional && view.plane_args[index].kind == QC_ARG_NONE) {
      fail(QC_INVALID_ARGUMENT, format.name, " needs the plane ", format.planes[index].name);
    }
  }
}

// Returns the format's code when the weights are prepared.
const qc_format* check_layout(const Parameter& parameter, const FormatUse& use, const qc_weights& weights) {
  const bool prepared = weights.layout != QC_CANONICAL;
  if (parameter.layout == (prepared ? WeightsLayout::canonical : WeightsLayout::prepared)) {
    fail(QC_UNSUPPORTED_LAYOUT, parameter.name, " must be ", prepared ? "canonical" : "prepared",
         ", but has the layout tag ", weights.layout);
  }
  if (!prepared) return nullptr;
  if (use.code == nullptr) fail(QC_ADAPTER_NOT_WIRED, parameter.name, " is prepared, but ", use.load_failure);
  if (weights.layout != use.code->prepared_layout) {
    fail(QC_UNSUPPORTED_LAYOUT, parameter.name, " has the layout tag ", weights.layout,
         ", but this build of ", use.declared.thing->name, " uses ", use.code->prepared_layout,
         "; prepare it again from canonical bytes");
  }
  return use.code;
}

}  // namespace

const qc_weights& checked_weights(const qc_weights* weights, const char* name) {
  const qc_weights& view = sized(weights, QC_WEIGHTS_SIZE, name);
  if (view.format == nullptr) fail(QC_INVALID_ARGUMENT, "the format of ", name, " is null");
  const std::array shape{view.experts, view.rows, view.cols};
  if (!extents_fit(shape, kMostWeights)) {
    fail(QC_INVALID_SHAPE, name, " has the experts, rows and columns ", shape_text(shape),
         ", which is negative or more than 2^48 weights");
  }
  return view;
}

void check_whole_blocks(const Format& format, const char* name, int64_t rows, int64_t cols) {
  if (const int64_t excess = cols % format.block_length; excess != 0) {
    fail(QC_INVALID_SHAPE, "K of ", name, " is ", cols, ", which is not a multiple of the block length ",
         format.block_length, " of ", format.name, "; pad K to ", cols - excess + format.block_length);
  }
  if (const int64_t excess = rows & (format.block_rows - 1); excess != 0) {  // a power of two
    fail(QC_INVALID_SHAPE, "N of ", name, " is ", rows, ", which is not a multiple of the ",
         format.block_rows, " rows in a block of ", format.name, "; pad N to ",
         rows - excess + format.block_rows);
  }
}

uint64_t weights_bytes(const Format& format, const qc_format* code, const qc_weights& weights) {
  const int64_t blocks = weights.rows * weights.cols / (format.block_rows * format.block_length);
  int64_t one_expert = 0;
  int64_t bytes = 0;
  bool overflow = __builtin_mul_overflow(blocks, format.block_bytes, &one_expert);
  if (code != nullptr && !overflow)
    one_expert = static_cast<int64_t>(code->prepared_bytes(weights.rows, weights.cols));
  overflow |= one_expert < 0 || __builtin_mul_overflow(one_expert, weights.experts, &bytes);
  if (overflow) {
    fail(QC_INVALID_SHAPE, "the size of ", weights.experts, " x ", weights.rows, " x ", weights.cols,
         " weights in ", format.name, " passes 2^63 bytes");
  }
  return static_cast<uint64_t>(bytes);
}

void describe_plane(const Format& format, const qc_weights& weights, const std::string& plane,
                    qc_tensor& tensor) {
  const Plane& found = format.planes[find_plane(format, plane)];
  std::array<int64_t, QC_MAX_RANK> shape{};
  tensor.rank = static_cast<int32_t>(plane_shape(found, weights, weights.experts != 1, shape.data()));
  tensor.dtype = found.dtypes[0];
  tensor.device = weights.device;
  std::ranges::copy(shape, tensor.shape);
  std::ranges::fill(tensor.strides, 0);
}

void add_weights(const Parameter& parameter, const FormatUse& use, const qc_weights& weights,
                 WeightsView& view, Footprint& footprint) {
  const char* name = parameter.name.c_str();
  const Format* format = use.declared.thing;
  if (format == nullptr || (std::strcmp(weights.format, format->name.c_str()) != 0 &&
                            !equal_ignoring_case(weights.format, format->name))) {
    fail(QC_UNSUPPORTED_FORMAT, name, " is in the format ", quote(weights.format), ", but the plan ",
         format == nullptr ? "has no weight format for it" : "is for " + format->name);
  }
  footprint.check_device(name, weights.device);
  check_whole_blocks(*format, name, weights.rows, weights.cols);
  const qc_format* code = check_layout(parameter, use, weights);
  const uint64_t alignment = code != nullptr ? kPreparedAlignment : 1;
  const uint64_t needed = weights_bytes(*format, code, weights);
  // Experts lie bytes / experts apart, so spare bytes would move them.
  if (weights.experts > 1 ? weights.bytes != needed : weights.bytes < needed) {
    fail(QC_INVALID_SHAPE, name, " has ", weights.bytes, " bytes, but ", weights.experts, " x ", weights.rows,
         " x ", weights.cols, code != nullptr ? " prepared" : " canonical", " weights in ", format->name,
         " take ", needed);
  }
  const bool written = parameter.access != registry::Access::in;
  footprint.add_bytes(name, weights.data, needed, alignment, written);

  view.weights = weights;
  view.weights.struct_size = QC_WEIGHTS_SIZE;
  view.weights.format = format->name.c_str();
  view.weights.planes = view.plane_args.data();
  view.weights.plane_count = format->planes.size();
  for (size_t index = 0; index < format->planes.size(); ++index) {
    view.plane_args[index] = {format->planes[index].name.c_str(), QC_ARG_NONE, {}};
  }
  if (parameter.planes)
    in_context(parameter.name, [&] { add_planes(*format, weights, written, view, footprint); });
}

}  // namespace qc::core
