// qgemm among other work on a stream, and on the wrong device.
#include "harness/guarded.hpp"
#include "products.hpp"

#include <future>
#include <latch>

namespace qc::test {
namespace {

// Each y is the next x. Two buffers take turns, so a layer also overwrites what the one before it read.
void check_chain(const Path& path, int64_t tokens) {
  constexpr size_t layers = 8;
  const Device device = path.device();
  const std::vector<float> x = host::normal_values(tokens * path.cols(), 2);
  const std::array buffers{host::make_tensor(registry(), x, path.dtype, {tokens, path.cols()}, device),
                           host::OwnedTensor(registry(), path.dtype, {tokens, path.rows()}, device)};
  const auto plan = path.plan({{"x", buffers[0].view()}, {"y", buffers[1].view()}});
  if (!plan) return;
  const Buffer workspace = registry().allocate(device, plan->workspace_bytes());
  const host::Stream stream(registry(), device);
  const auto enqueue = [&](size_t layer) {
    plan->run(
        {{"x", buffers[layer % 2].view()}, {"w", path.weights.view()}, {"y", buffers[1 - layer % 2].view()}},
        stream.launch(workspace, QC_RUN_CONSTANT_WEIGHTS));
  };

  for (size_t layer = 0; layer < layers; ++layer) {
    enqueue(layer);
    stream.synchronize();
  }
  const host::Bytes one_by_one = host::read_bytes(buffers[0].buffer());
  check_product(path, buffers[1].read(), buffers[0].read());

  const host::Graph graph(stream, [&] {
    for (size_t layer = 0; layer < layers; ++layer) enqueue(layer);
  });
  for (int replay = 0; replay < (device.type == QC_CUDA ? 3 : 1); ++replay) {
    buffers[0].write(x);
    stream.fill(buffers[1].buffer().data(), harness::nan_byte, buffers[1].buffer().bytes());
    graph.launch();
    stream.synchronize();
    CHECK_SAME_BYTES(host::read_bytes(buffers[0].buffer()), one_by_one, qc_dtype_bytes(path.dtype));
  }
}

ON_BOTH_DEVICES("a chain of dependent products in one graph equals the same done one by one") {
  const bool on_gpu = device.type == QC_CUDA;
  for_each_path(device, on_gpu ? host::WeightShape{1024, 1024} : host::WeightShape{256, 256}, 0.04F,
                [&](const Path& path) {
                  if (on_gpu && path.weights.layout() == Layout::canonical && path.dtype != QC_F16) return;
                  for (const int64_t tokens : {1, 16, 24}) check_chain(path, tokens);
                });
}

TEST_CASE("threads that share a plan on the per-thread stream, each with its workspace, do not meet" *
          doctest::test_suite("gpu")) {
  const std::optional<Device> device = gpu();
  if (!device) return;
  constexpr int64_t tokens = 256;
  constexpr int repeats = 40;
  void* const per_thread = reinterpret_cast<void*>(2);  // cudaStreamPerThread
  const host::OwnedWeights canonical =
      normal_weights(formats_with("qgemm", *device).front(), {1024, 2048}, 1);
  const Path path{place(canonical, *device, Layout::prepared), {}, QC_F32, {}};
  const Plan plan = path.plan({{"M", tokens}, {"dtype", "f32"}}).value();
  REQUIRE(plan.workspace_bytes() > 0);
  std::latch start(2);
  const auto count_wrong = [&](uint64_t seed) {
    const std::vector<float> values = host::normal_values(tokens * path.cols(), seed);
    const auto x = host::make_tensor(registry(), values, QC_F32, {tokens, path.cols()}, *device);
    const Buffer workspace = registry().allocate(*device, plan.workspace_bytes());
    std::vector<host::OwnedTensor> ys;
    for (int i = 0; i <= repeats; ++i)
      ys.push_back(host::OwnedTensor(registry(), QC_F32, {tokens, path.rows()}, *device));
    const auto run = [&](int first, int end) {
      for (int i = first; i < end; ++i) {
        plan.run({{"x", x.view()}, {"w", path.weights.view()}, {"y", ys[i].view()}},
                 {per_thread, workspace.data(), workspace.bytes()});
      }
      check(registry().runtime().stream_synchronize(device->ordinal, per_thread));
    };
    run(0, 1);
    start.arrive_and_wait();
    run(1, repeats + 1);
    const std::vector<float> alone = ys[0].read();
    return std::ranges::count_if(ys, [&](const host::OwnedTensor& y) { return y.read() != alone; });
  };
  auto other = std::async(std::launch::async, count_wrong, 2);
  CHECK(count_wrong(3) == 0);
  CHECK(other.get() == 0);
}

ON_BOTH_DEVICES("without the promise of constant weights, a product waits for the work that writes them") {
  for (const host::FormatInfo& format : formats_with("qgemm", device)) {
    const host::OwnedWeights source = normal_weights(format, {256, 1024}, 1);
    const host::OwnedWeights canonical = source.to(registry(), device);
    const Path path{
        host::prepare(registry(), canonical), host::dequantize(registry(), source.view()).read(), QC_F16, {}};
    const Weights& prepared = path.weights.view();
    for (const int64_t tokens : {1, 40}) {
      INFO(format.name, " with M = ", tokens);
      const std::vector<float> values = host::normal_values(tokens * path.cols(), 2);
      const auto x = host::make_tensor(registry(), values, path.dtype, {tokens, path.cols()}, device);
      const host::OwnedTensor y(registry(), path.dtype, {tokens, path.rows()}, device);
      const std::vector<Arg> rearrange{{"canonical", canonical.view()}, {"prepared", prepared}};
      const std::vector<Arg> product{{"x", x.view()}, {"w", prepared}, {"y", y.view()}};
      const Plan first = registry().plan("prepare", device, rearrange);
      const Plan second = registry().plan("qgemm", device, product);
      const Buffer workspace =
          registry().allocate(device, std::max(first.workspace_bytes(), second.workspace_bytes()));
      const host::Stream stream(registry(), device);
      const host::Graph graph(stream, [&] {
        stream.fill(prepared.data, 0, prepared.bytes);
        first.run(rearrange, stream.launch(workspace));
        second.run(product, stream.launch(workspace));
      });
      graph.launch();
      stream.synchronize();
      check_product(path, values, y.read());
    }
  }
}

ON_BOTH_DEVICES("a tensor on another device is refused before anything runs") {
  const host::FormatInfo format = formats_with("qgemm", device).front();
  const host::OwnedWeights weights = place(normal_weights(format, {16, 256}, 1), device, Layout::prepared);
  const host::WeightShape shape = weights.shape();
  const auto x =
      host::make_tensor(registry(), host::normal_values(shape.cols, 2), QC_F32, {1, shape.cols}, device);
  const std::vector<float> untouched(static_cast<size_t>(shape.rows), 7);
  const auto y = host::make_tensor(registry(), untouched, QC_F32, {1, shape.rows}, device);
  const Plan plan =
      registry().plan("qgemm", device, {{"x", x.view()}, {"w", weights.view()}, {"y", y.view()}});
  const Buffer workspace = registry().allocate(device, plan.workspace_bytes());
  const auto stream = host::Stream::default_of(registry(), device);

  for (const Device elsewhere : {cuda(device.ordinal + 1), device.type == QC_CPU ? cuda(0) : cpu}) {
    Tensor misplaced = x.view();
    misplaced.device = elsewhere;
    const std::vector<qc_arg> args{Arg("x", misplaced), Arg("w", weights.view()), Arg("y", y.view())};
    const Launch launch = stream.launch(workspace);
    CHECK(qc_run(plan.get(), args.data(), args.size(), &launch) == QC_INVALID_ARGUMENT);
    CHECK_CONTAINS(qc_last_error(), "x is on");
    CHECK(y.read() == untouched);
  }
}

ON_BOTH_DEVICES("a GPU that does not exist is refused, and the real device still works") {
  const host::FormatInfo format = formats_with("qgemm", device).front();
  CHECK_THROWS_AS(
      (void)registry().plan("qgemm", cuda(99),
                            {{"format", format.name}, {"dtype", "f16"}, {"M", 1}, {"N", 64}, {"K", 1024}}),
      Error);
  const host::OwnedWeights canonical = normal_weights(format, {64, 1024}, 1);
  const Path path{place(canonical, device, Layout::prepared),
                  host::dequantize(registry(), canonical.view()).read(),
                  QC_F16,
                  {}};
  multiply_and_check(path, host::normal_values(path.cols(), 2));
}

}  // namespace
}  // namespace qc::test
