// Weights are rearranged where they lie, and nothing but our products may notice.
#include <ggml-alloc.h>
#include <ggml-cpp.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>
#include <thread>

#include "support/support.hpp"

namespace qc::test {
namespace {

using Floats = std::vector<float>;
using Bytes = std::vector<uint8_t>;

ggml_backend_dev_t our_device() {
  static ggml_backend_dev_t device = [] {
    ggml_backend_load_all_from_path(LLAMA_CPP_PROGRAMS);
    ggml_backend_load(LLAMA_CPP_PROGRAMS "/libggml-quixi.so");
    return ggml_backend_dev_by_name("QUIXI0");
  }();
  REQUIRE(device != nullptr);
  return device;
}

ggml_context_ptr new_context() { return ggml_context_ptr(ggml_init({1 << 20, nullptr, true})); }

Floats normal(int64_t count, uint32_t seed, float size = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> distribution(0, size);
  Floats values(count);
  for (float& value : values) value = distribution(random);
  return values;
}

// Seeded, in a buffer of weights. Its rows are those of a short pattern, which saves encoding them all.
class Matrix {
 public:
  Matrix(ggml_type type, int64_t cols, int64_t rows, int64_t experts = 1)
      : context_(new_context()),
        tensor_(ggml_new_tensor_3d(context_.get(), type, cols, rows, experts)),
        buffer_(ggml_backend_alloc_ctx_tensors_from_buft(context_.get(),
                                                         ggml_backend_dev_buffer_type(our_device()))) {
    ggml_backend_buffer_set_usage(buffer_.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    seed(1);
    ggml_backend_tensor_set(tensor_, bytes_.data(), 0, bytes_.size());
  }

  [[nodiscard]] ggml_tensor* tensor() const { return tensor_; }
  [[nodiscard]] const Bytes& bytes() const { return bytes_; }

  // Changes what is expected, and not the tensor.
  void seed(uint32_t seed) {
    constexpr int64_t pattern_rows = 101;
    const int64_t cols = tensor_->ne[0];
    const size_t row_bytes = tensor_->nb[1];
    Bytes pattern(pattern_rows * row_bytes);
    ggml_quantize_chunk(tensor_->type, normal(pattern_rows * cols, seed).data(), pattern.data(), 0,
                        pattern_rows, cols, nullptr);
    bytes_.resize(ggml_nbytes(tensor_));
    for (int64_t row = 0; row < ggml_nrows(tensor_); ++row)
      std::memcpy(&bytes_[row * row_bytes], &pattern[row % pattern_rows * row_bytes], row_bytes);
  }

  [[nodiscard]] Floats row(int64_t index) const {
    Floats values(tensor_->ne[0]);
    ggml_get_type_traits(tensor_->type)
        ->to_float(&bytes_[index * tensor_->nb[1]], values.data(), tensor_->ne[0]);
    return values;
  }

  // Of x with some rows, counted through all experts.
  [[nodiscard]] Floats product(const Floats& x, int64_t first, int64_t rows) const {
    Floats y;
    for (int64_t i = first; i < first + rows; ++i)
      y.push_back(static_cast<float>(std::inner_product(x.begin(), x.end(), row(i).begin(), 0.0)));
    return y;
  }

 private:
  ggml_context_ptr context_;
  ggml_tensor* tensor_;
  ggml_backend_buffer_ptr buffer_;
  Bytes bytes_;
};

// A graph of one vector x, with a back end of its own.
class Computation {
 public:
  Computation(Floats x, const std::function<ggml_tensor*(ggml_context*, ggml_tensor* x)>& build)
      : backend_(ggml_backend_dev_init(our_device(), nullptr)),
        context_(new_context()),
        graph_(ggml_new_graph(context_.get())) {
    ggml_tensor* input = ggml_new_tensor_1d(context_.get(), GGML_TYPE_F32, std::ssize(x));
    result_ = build(context_.get(), input);
    ggml_build_forward_expand(graph_, result_);
    buffer_.reset(ggml_backend_alloc_ctx_tensors(context_.get(), backend_.get()));
    ggml_backend_tensor_set(input, x.data(), 0, ggml_nbytes(input));
  }

  Computation(const Matrix& w, const Floats& x)
      : Computation(x, [&](ggml_context* context, ggml_tensor* input) {
          return ggml_mul_mat(context, w.tensor(), input);
        }) {}

  [[nodiscard]] ggml_backend_t backend() const { return backend_.get(); }

  // Empty if it fails.
  [[nodiscard]] Floats run() const {
    if (ggml_backend_graph_compute(backend_.get(), graph_) != GGML_STATUS_SUCCESS) return {};
    Floats y(ggml_nelements(result_));
    ggml_backend_tensor_get(result_, y.data(), 0, ggml_nbytes(result_));
    return y;
  }

 private:
  ggml_backend_ptr backend_;
  ggml_context_ptr context_;
  ggml_cgraph* graph_;
  ggml_tensor* result_;
  ggml_backend_buffer_ptr buffer_;
};

double error(const Floats& actual, const Floats& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double difference = 0, size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    difference += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(difference / size);
}

// That of our products with bf16, and of stock's with 8 bits.
constexpr double limit = 1e-2;

// The bytes as they lie, through a tensor of no type that we know, which stock copies on the device.
Bytes raw_bytes(const Matrix& w) {
  const ggml_context_ptr context = new_context();
  ggml_tensor* alias = ggml_new_tensor_1d(context.get(), GGML_TYPE_I8, std::ssize(w.bytes()));
  ggml_backend_buffer_type_t stock = ggml_backend_dev_buffer_type(
      ggml_backend_dev_by_name(ggml_backend_dev_by_name("CUDA0") != nullptr ? "CUDA0" : "CPU"));
  const ggml_backend_buffer_ptr borrowed(ggml_backend_buft_alloc_buffer(stock, 1));
  alias->buffer = borrowed.get();
  alias->data = w.tensor()->data;
  Bytes bytes(w.bytes().size());
  ggml_backend_tensor_get(alias, bytes.data(), 0, bytes.size());
  return bytes;
}

bool is_prepared(const Matrix& w) { return raw_bytes(w) != w.bytes(); }

// Three runs: the first is direct, the second is captured and the third replayed.
void check_product(const Computation& product, const Matrix& w, const Floats& x) {
  const Floats expected = w.product(x, 0, w.tensor()->ne[1]);
  for (int run = 0; run < 3; ++run) CHECK(error(product.run(), expected) < limit);
}

TEST_CASE("each way of reading gives canonical bytes, and the weights are prepared again after it") {
  const Matrix w(GGML_TYPE_Q4_0, 96, 37);
  const Floats x = normal(96, 2);
  const Computation product(w, x);
  const size_t size = w.bytes().size(), half = size / 2;
  const std::function<void(uint8_t*)> readers[] = {
      [&](uint8_t* to) { ggml_backend_tensor_get(w.tensor(), to, 0, size); },
      [&](uint8_t* to) { ggml_backend_tensor_get_2d(w.tensor(), to, 0, half, 2, half, half); },
      [&](uint8_t* to) { ggml_backend_tensor_get_async(product.backend(), w.tensor(), to, 0, size); },
      [&](uint8_t* to) {
        ggml_backend_tensor_get_2d_async(product.backend(), w.tensor(), to, 0, half, 2, half, half);
      },
      [&](uint8_t* to) {
        const ggml_tensor* tensors[] = {w.tensor(), w.tensor()};
        const size_t offsets[] = {half, 0}, sizes[] = {half, half};
        ggml_backend_tensor_get_n(tensors, to, offsets, sizes, offsets, 2);
      },
      [&](uint8_t* to) {
        const Matrix copy(GGML_TYPE_Q4_0, 96, 37);
        ggml_backend_tensor_memset(copy.tensor(), 0, 0, size);
        ggml_backend_tensor_copy(w.tensor(), copy.tensor());
        ggml_backend_tensor_get(copy.tensor(), to, 0, size);
      }};
  for (const auto& read : readers) {
    CAPTURE(&read - readers);
    check_product(product, w, x);
    REQUIRE(is_prepared(w));
    Bytes bytes(size);
    read(bytes.data());
    ggml_backend_synchronize(product.backend());
    CHECK(bytes == w.bytes());
  }
}

TEST_CASE("a write to part of the weights keeps the rest, and leaves them to stock") {
  for (const bool is_async : {false, true}) {
    Matrix w(GGML_TYPE_Q8_0, 96, 37);
    const Floats x = normal(96, 2);
    const Computation product(w, x);
    check_product(product, w, x);
    const Floats before = w.product(x, 0, 37);
    w.seed(3);
    const size_t first = 20 * w.tensor()->nb[1], size = w.bytes().size() - first;
    is_async ? ggml_backend_tensor_set_async(product.backend(), w.tensor(), &w.bytes()[first], first, size)
             : ggml_backend_tensor_set(w.tensor(), &w.bytes()[first], first, size);
    Floats expected = w.product(x, 0, 37);
    std::copy_n(before.begin(), 20, expected.begin());
    CHECK(error(product.run(), expected) < limit);
    CHECK(std::equal(&w.bytes()[first], &w.bytes()[first] + size, &raw_bytes(w)[first]));
  }
}

TEST_CASE("stock's nodes read canonical bytes, also through a view and from another back end") {
  const Matrix w(GGML_TYPE_Q4_K, 512, 70);
  const Floats x = normal(512, 2);
  const Computation whole(w, x);
  check_product(whole, w, x);
  const Computation part(x, [&](ggml_context* context, ggml_tensor* input) {
    const size_t row_bytes = w.tensor()->nb[1];
    return ggml_mul_mat(context, ggml_view_2d(context, w.tensor(), 512, 30, row_bytes, 40 * row_bytes),
                        input);
  });
  CHECK(error(part.run(), w.product(x, 40, 30)) < limit);
  check_product(whole, w, x);
  CHECK_FALSE(is_prepared(w));
}

TEST_CASE("a table that is both looked up and multiplied stays prepared") {
  const Matrix w(GGML_TYPE_Q6_K, 256, 50);
  const Floats x = normal(256, 2);
  const Computation tied(x, [&](ggml_context* context, ggml_tensor* input) {
    return ggml_get_rows(context, w.tensor(), ggml_argmax(context, ggml_mul_mat(context, w.tensor(), input)));
  });
  const Floats logits = w.product(x, 0, 50);
  CHECK(tied.run() == w.row(std::ranges::max_element(logits) - logits.begin()));
  CHECK(is_prepared(w));
}

// Each has more than the staging buffer holds. gpt-oss's 2880 columns are padded, and so are 75 rows.
TEST_CASE("large matrices and stacks go there and back in parts") {
  for (const auto& [rows, experts] : {std::pair{6001, 1}, {75, 90}, {5600, 2}}) {
    const std::string shape = std::to_string(experts) + " experts of " + std::to_string(rows) + " rows";
    INFO(shape);
    const Matrix w(GGML_TYPE_Q8_0, 2880, rows, experts);
    const Floats x = normal(2880, 2), last(1, static_cast<float>(experts - 1));
    const Computation product(x, [&](ggml_context* context, ggml_tensor* input) {
      ggml_tensor* id = ggml_cast(context, ggml_arange(context, last[0], last[0] + 1, 1), GGML_TYPE_I32);
      return ggml_mul_mat_id(context, w.tensor(), input, id);
    });
    CHECK(error(product.run(), w.product(x, int64_t{experts - 1} * rows, rows)) < limit);
    REQUIRE(is_prepared(w));
    Bytes bytes(w.bytes().size());
    ggml_backend_tensor_get(w.tensor(), bytes.data(), 0, bytes.size());
    CHECK((bytes == w.bytes()));
  }
}

TEST_CASE("graphs that take turns in the same memory each get their own program") {
  const Matrix w(GGML_TYPE_Q4_0, 96, 37);
  const ggml_backend_ptr backend(ggml_backend_dev_init(our_device(), nullptr));
  const ggml_gallocr_ptr allocator(ggml_gallocr_new(ggml_backend_dev_buffer_type(our_device())));
  const ggml_context_ptr context = new_context();
  // More sizes than are kept, and some often enough to be replayed.
  for (const int tokens : {12, 1, 3, 1, 3, 1, 3, 2, 4, 5, 6, 7, 8, 9, 10, 1, 3, 10, 1, 10, 3, 1}) {
    ggml_reset(context.get());
    ggml_cgraph* graph = ggml_new_graph(context.get());
    ggml_tensor* input = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, 96, tokens);
    ggml_tensor* result = ggml_scale(context.get(), ggml_mul_mat(context.get(), w.tensor(), input), -1);
    ggml_build_forward_expand(graph, result);
    REQUIRE(ggml_gallocr_alloc_graph(allocator.get(), graph));
    const Floats x = normal(int64_t{96} * tokens, tokens);
    ggml_backend_tensor_set(input, x.data(), 0, ggml_nbytes(input));
    REQUIRE(ggml_backend_graph_compute(backend.get(), graph) == GGML_STATUS_SUCCESS);
    Floats last(37);
    ggml_backend_tensor_get(result, last.data(), (tokens - 1) * result->nb[1], result->nb[1]);
    std::ranges::transform(last, last.begin(), std::negate{});
    CHECK(error(last, w.product({x.end() - 96, x.end()}, 0, 37)) < limit);
  }
}

TEST_CASE("activations beyond the range of f16 are multiplied rightly") {
  const Matrix w(GGML_TYPE_Q4_K, 256, 64);
  for (const float size : {1e-20F, 1e20F}) {
    const Floats x = normal(256, 2, size);
    check_product(Computation(w, x), w, x);
  }
}

TEST_CASE("a product that demands f32 is left to stock") {
  const Matrix w(GGML_TYPE_Q8_0, 64, 32);
  const ggml_context_ptr context = new_context();
  const auto demanding = [&](ggml_context* in, ggml_tensor* input) {
    ggml_tensor* y = ggml_mul_mat(in, w.tensor(), input);
    ggml_prec_set_src(y, GGML_PREC_F32, 1);
    return y;
  };
  if (ggml_backend_dev_supports_op(
          our_device(), demanding(context.get(), ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 64))))
    CHECK_FALSE(Computation(normal(64, 2), demanding).run().empty());
  CHECK_FALSE(is_prepared(w));
}

TEST_CASE("threads share weights while another keeps reading them back") {
  const Matrix w(GGML_TYPE_Q5_0, 160, 45);
  const Floats x = normal(160, 2), expected = w.product(x, 0, 45);
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 3; ++i) {
      threads.emplace_back([&] {
        const Computation product(w, x);
        for (int run = 0; run < 200; ++run) wrong += error(product.run(), expected) < limit ? 0 : 1;
      });
    }
    for (int run = 0; run < 200; ++run) {
      Bytes bytes(w.bytes().size());
      ggml_backend_tensor_get(w.tensor(), bytes.data(), 0, bytes.size());
      wrong += bytes == w.bytes() ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace qc::test
