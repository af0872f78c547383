// The kernels of faulty.yaml. Their stray accesses stay within the harness's guard bytes.
#include <quixicore/plugin.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <utility>

namespace {

enum Flaw : size_t {
  right,
  wrong_value,
  unwritten,
  overrun,
  underrun,
  overread,
  changes_input,
  ignores_strides,
  assumes_alignment,
  workspace_overrun,
  trusts_workspace,
  runs_to_bound,
  remembers_inputs,
  unrepeatable,
  zeroes_bad_rows,
  skips_bad_rows,
  spoils_all_rows,
  hides_faults,
  swallows_nan,
  refuses
};
constexpr std::array names{"right",
                           "wrong_value",
                           "unwritten",
                           "overrun",
                           "underrun",
                           "overread",
                           "changes_input",
                           "ignores_strides",
                           "assumes_alignment",
                           "workspace_overrun",
                           "trusts_workspace",
                           "runs_to_bound",
                           "remembers_inputs",
                           "unrepeatable",
                           "zeroes_bad_rows",
                           "skips_bad_rows",
                           "spoils_all_rows",

                           "hides_faults",
                           "swallows_nan",
                           "refuses"};

const qc_host* host = nullptr;

struct State {
  uint32_t table = 0;
  uint32_t index = 0;
  uint32_t y = 0;
  int64_t bound = 0;
  mutable std::atomic<int> runs = 0;
  mutable std::atomic<float> first_result = 0;
};

template <size_t flaw>
qc_status plan(const qc_planning* planning, qc_planned* planned) {
  if (flaw == refuses) {
    host->set_error("this kernel takes no case");
    return QC_NOT_IMPLEMENTED;
  }
  auto* state = new State;
  qc_arg bound{};
  host->argument(planning, "table", &state->table, nullptr);
  host->argument(planning, "index", &state->index, nullptr);
  host->argument(planning, "y", &state->y, nullptr);
  host->argument(planning, "T", nullptr, &bound);
  state->bound = bound.value.integer;
  planned->state = state;
  planned->workspace_bytes = sizeof(float);
  return QC_OK;
}

template <size_t flaw>
qc_status run(const void* opaque, const qc_call* call) {
  const auto& state = *static_cast<const State*>(opaque);
  const qc_tensor& table_view = *call->values[state.table].value.tensor;
  const qc_tensor& y_view = *call->values[state.y].value.tensor;
  const auto* index = static_cast<const int32_t*>(call->values[state.index].value.tensor->data);
  auto* table = static_cast<float*>(table_view.data);
  auto* y = static_cast<float*>(y_view.data);
  auto* workspace = static_cast<float*>(call->launch->workspace);
  const int64_t rows = y_view.shape[0];
  const int64_t cols = y_view.shape[1];
  const int64_t pitch = flaw == ignores_strides ? cols : y_view.strides[0];
  if (flaw == assumes_alignment) table -= reinterpret_cast<uintptr_t>(table) % 16 / sizeof(float);

  float* last = &y[(rows - 1) * pitch + cols - 1];
  uint32_t* status = call->launch->status;
  const auto is_bad = [&](int32_t row) { return row < 0 || row >= table_view.shape[0]; };
  const bool has_fault = std::any_of(index, index + rows, is_bad);
  for (int64_t t = 0; t < rows; ++t) {
    const bool spoils = is_bad(index[t]) || (flaw == spoils_all_rows && has_fault);
    for (int64_t d = 0; d < cols && !(spoils && flaw == skips_bad_rows); ++d) {
      float* to = &y[t * pitch + d];
      if (flaw == unwritten && to == last) continue;
      *to = !spoils ? 2 * table[index[t] * table_view.strides[0] + d] : flaw == zeroes_bad_rows ? 0 : NAN;
      if (flaw == swallows_nan && !spoils) *to = std::fmax(*to, -100.0F);
    }
  }
  if (has_fault && flaw != hides_faults) {
    if (status != nullptr) *status |= QC_FAULT_INDEX;
    host->set_error("an index is out of range");
    return QC_INVALID_ARGUMENT;
  }

  const int earlier_runs = state.runs++;
  if (earlier_runs == 0) state.first_result = y[0];
  if (flaw == wrong_value) y[pitch + 2] += 0.001F;
  if (flaw == overrun || (flaw == runs_to_bound && rows < state.bound)) last[1] = 0;
  if (flaw == underrun) y[-1] = 0;
  if (flaw == overread) y[0] += 0 * table[table_view.shape[0] * table_view.strides[0]];
  if (flaw == changes_input) table[1] = 0;
  if (flaw == workspace_overrun) workspace[1] = 0;
  if (flaw == trusts_workspace) y[0] += workspace[0];
  if (flaw == remembers_inputs) y[0] = state.first_result;
  if (flaw == unrepeatable && earlier_runs % 2 == 1) y[0] = std::nextafter(y[0], 0.0F);
  return QC_OK;
}

void destroy(void* state) { delete static_cast<State*>(state); }

template <size_t... flaws>
constexpr auto make_kernels(std::index_sequence<flaws...> /*each*/) {
  return std::array{qc_kernel{QC_KERNEL_SIZE, QC_CPU, "gather_twice", nullptr, names[flaws], plan<flaws>,
                              run<flaws>, destroy}...,
                    qc_kernel{QC_KERNEL_SIZE, QC_CPU, "gather_or_zero", nullptr, "default", plan<right>,
                              run<zeroes_bad_rows>, destroy}};
}

}  // namespace

const qc_plugin* qc_plugin_entry(const qc_host* given) {
  host = given;
  static constexpr auto kernels = make_kernels(std::make_index_sequence<names.size()>());
  static const auto pointers = [] {
    std::array<const qc_kernel*, kernels.size()> all{};
    for (size_t i = 0; i < all.size(); ++i) all[i] = &kernels[i];
    return all;
  }();
  static const qc_plugin plugin{
      QC_PLUGIN_SIZE, QC_PLUGIN_ABI, "faulty", pointers.data(), pointers.size(), nullptr, 0, nullptr, 0,
      nullptr};
  return &plugin;
}
