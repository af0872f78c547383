#include "cublaslt.hpp"

#include <cublasLt.h>
#include <dlfcn.h>
#include <quixicore/sdk/cuda/launch.hpp>

#include <map>
#include <mutex>

namespace qc::matmul {
namespace {

// Each run asks the library for a kernel, which only a product of tens of microseconds hides.
constexpr double least_multiplications = 0x1p34;

struct Library {
  std::string name = "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR);
  void* loaded = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  bool is_whole = loaded != nullptr;

#define QC_FIND(symbol) find<decltype(symbol)>(#symbol)
  decltype(&cublasLtCreate) create = QC_FIND(cublasLtCreate);
  decltype(&cublasLtMatmulDescInit_internal) start_operation = QC_FIND(cublasLtMatmulDescInit_internal);
  decltype(&cublasLtMatmulDescSetAttribute) set = QC_FIND(cublasLtMatmulDescSetAttribute);
  decltype(&cublasLtMatrixLayoutInit_internal) start_layout = QC_FIND(cublasLtMatrixLayoutInit_internal);
  decltype(&cublasLtMatmulPreferenceInit_internal) start_wishes =
      QC_FIND(cublasLtMatmulPreferenceInit_internal);
  decltype(&cublasLtMatmulPreferenceSetAttribute) wish = QC_FIND(cublasLtMatmulPreferenceSetAttribute);
  decltype(&cublasLtMatmulAlgoGetHeuristic) choose = QC_FIND(cublasLtMatmulAlgoGetHeuristic);
  decltype(&cublasLtMatmul) multiply = QC_FIND(cublasLtMatmul);
#undef QC_FIND

  template <class Function>
  Function* find(const char* symbol) {
    void* const found = is_whole ? dlsym(loaded, symbol) : nullptr;
    is_whole = found != nullptr;
    return reinterpret_cast<Function*>(found);
  }
};

const Library& library() {
  static const Library once;
  return once;
}

// Null if there is none. It is never destroyed, since captured work may outlive its plan.
cublasLtHandle_t handle_of(int32_t gpu) {
  static std::mutex mutex;
  static std::map<int32_t, cublasLtHandle_t> handles;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = handles[gpu];
  const GpuScope scope(gpu);
  if (handle == nullptr && library().create(&handle) != CUBLAS_STATUS_SUCCESS) handle = nullptr;
  return handle;
}

bool is_large(const Product& product) {
  return static_cast<double>(product.tokens) * product.rows * product.cols >= least_multiplications;
}

bool has_gelu_tanh(const Product& product) { return product.activation.cubic != 0; }

// Null when there is none.
const char* obstacle(const Product& planned, const qc_gpu_info& gpu) {
  if (planned.dtype != QC_F16 && planned.dtype != QC_BF16) return "gives only f16 and bf16";
  if (planned.operand_dtype == QC_E4M3 && gpu.arch < 89) return "needs a GPU with fp8 instructions";
  if (planned.activation.kind != Activation::Kind::none && !has_gelu_tanh(planned)) return "has no gelu_erf";
  return nullptr;
}

bool has_plain_layout(const Product& product) {
  const auto is_plain = [](const Operand& operand, int64_t line_bytes) {
    return operand.gap == 0 && operand.aligned() && operand.stride >= line_bytes;
  };
  const int64_t bytes = dtype_bytes(product.operand_dtype);
  const auto addresses = reinterpret_cast<int64_t>(product.y) | reinterpret_cast<int64_t>(product.bias.data) |
                         reinterpret_cast<int64_t>(product.x_scale.data) |
                         reinterpret_cast<int64_t>(product.w_scale.data);
  return is_plain(product.x, bytes * (product.x.transposed ? product.tokens : product.cols)) &&
         is_plain(product.w, bytes * (product.w.transposed ? product.rows : product.cols)) &&
         (addresses | 2 * product.y_stride) % 16 == 0 && product.y_stride >= product.rows &&
         product.cols > 0 && product.x_scale.strides[0] == 0 && product.w_scale.strides[0] == 0 &&
         (!product.bias.present() || product.bias.dtype == product.dtype);
}

// The library's matrices lie by columns, so it is asked for transpose(y) = w * transpose(x).
struct Request {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t w{}, x{}, y{};
  cublasLtMatmulPreferenceOpaque_t wishes{};
  bool is_valid = true;

  explicit Request(const Product& product) {
    note(library().start_operation(&operation, sizeof operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, product.w.transposed ? CUBLAS_OP_N : CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_TRANSB, product.x.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    const auto plain = product.bias.present() ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    const auto gelu = product.bias.present() ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, has_gelu_tanh(product) ? gelu : plain);
    if (product.bias.present()) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias.data);
    if (product.w_scale.present()) set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product.w_scale.data);
    if (product.x_scale.present()) set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product.x_scale.data);
    lay_out(w, product.operand_dtype, product.w, product.rows, product.cols);
    lay_out(x, product.operand_dtype, product.x, product.tokens, product.cols);
    lay_out(y, product.dtype, {.stride = 2 * product.y_stride}, product.tokens, product.rows);

    // With no workspace and no reduction, accumulators stay in f32 and in one order.
    note(library().start_wishes(&wishes, sizeof wishes));
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_NONE);
    for (const auto each :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      wish(each, 16);
  }

 private:
  void note(cublasStatus_t status) { is_valid = is_valid && status == CUBLAS_STATUS_SUCCESS; }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    note(library().set(&operation, attribute, &value, sizeof(Value)));
  }

  void wish(cublasLtMatmulPreferenceAttributes_t attribute, uint32_t value) {
    note(library().wish(&wishes, attribute, &value, sizeof value));
  }

  void lay_out(cublasLtMatrixLayoutOpaque_t& layout, qc_dtype dtype, const Operand& matrix, int lines,
               int length) {
    const cudaDataType type = dtype == QC_F16 ? CUDA_R_16F : dtype == QC_BF16 ? CUDA_R_16BF : CUDA_R_8F_E4M3;
    if (matrix.transposed) std::swap(lines, length);
    note(library().start_layout(&layout, sizeof layout, type, length, lines,
                                matrix.stride / dtype_bytes(dtype)));
  }
};

class LibraryMultiplier final : public Multiplier {
 public:
  LibraryMultiplier(const Planning& planning, bool is_forced, std::unique_ptr<Multiplier> native)
      : gpu_(planning.raw().device.ordinal),
        is_forced_(is_forced),
        native_(std::move(native)),
        check_scales_(planning, scale_checking_kernel()) {
    if (planning.raw().dry != 0) return;
    handle_ = handle_of(gpu_);
    if (handle_ == nullptr && is_forced)
      throw Error(QC_NOT_IMPLEMENTED, "the variant cublaslt could not start " + library().name);
  }

  void multiply(const Call& call, const Product& product) const override {
    const bool suits = handle_ != nullptr && (is_forced_ || is_large(product)) && has_plain_layout(product);
    if (!suits || !try_library(call, product)) native_->multiply(call, product);
  }

 private:
  // False if it has no kernel for the product.
  [[nodiscard]] bool try_library(const Call& call, const Product& product) const {
    Request request(product);
    const GpuScope scope(gpu_);
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    if (!request.is_valid ||
        library().choose(handle_, &request.operation, &request.w, &request.x, &request.y, &request.y,
                         &request.wishes, 1, &best, &found) != CUBLAS_STATUS_SUCCESS ||
        found == 0)
      return false;
    constexpr float one = 1;
    constexpr float zero = 0;
    const cublasStatus_t status =
        library().multiply(handle_, &request.operation, &one, product.w.data, &request.w, product.x.data,
                           &request.x, &zero, product.y, &request.y, product.y, &request.y, &best.algo,
                           nullptr, 0, static_cast<cudaStream_t>(call.launch().stream));
    if (status == CUBLAS_STATUS_SUCCESS && (product.x_scale.present() || product.w_scale.present()))
      check_scales_.launch(call, {.blocks = dim3(8), .threads = 256, .dependent = true}, product);
    if (status == CUBLAS_STATUS_SUCCESS || status == CUBLAS_STATUS_NOT_SUPPORTED)
      return status == CUBLAS_STATUS_SUCCESS;
    throw Error(QC_RUNTIME_ERROR, "cuBLASLt failed with status " + std::to_string(status) +
                                      "; variant=tile_sm90 or tile_sm80 does without it");
  }

  int32_t gpu_;
  bool is_forced_;
  std::unique_ptr<Multiplier> native_;
  GpuKernel<Product> check_scales_;
  cublasLtHandle_t handle_ = nullptr;
};

}  // namespace

std::unique_ptr<Multiplier> with_cublaslt(const Planning& planning, const Product& planned, Kernel& kernel,
                                          std::unique_ptr<Multiplier> native) {
  const std::string variant = planning.text("variant");
  const bool is_forced = variant == "cublaslt";
  if (!is_forced && (variant != "auto" || !is_large(planned))) return native;
  const char* problem = obstacle(planned, *planning.raw().gpu);
  const std::string missing =
      problem == nullptr && !library().is_whole ? "cannot load " + library().name : "";
  if (!missing.empty()) problem = missing.c_str();
  if (choose_variant(variant, {{"cublaslt", problem}, {kernel.variant}}).name != "cublaslt") return native;
  kernel.reason =
      std::string(is_forced ? "the caller forced it" : "the library is the quicker at this size") + "; " +
      kernel.variant + " takes " + (is_forced ? "" : "smaller runs, ") +
      "scales for each row, and layouts that the library refuses";
  kernel.variant = "cublaslt";
  return std::make_unique<LibraryMultiplier>(planning, is_forced, std::move(native));
}

}  // namespace qc::matmul
