#include "stage.hpp"

using namespace qc;
using namespace qc::test;

namespace {

// A valid qgemm call, which each test changes in one way.
struct Qgemm : Stage {
  explicit Qgemm(const KernelSpec& kernel = {})
      : registry((toy(kernel), open())),
        device{kernel.device, 0},
        w(placed(registry.weights("toy", 8, 64, device))),
        plan(registry.plan("qgemm", device, {{"w", w}, {"dtype", "f16"}, {"M", int64_t{1} << 30}})) {}

  // Takes the place of the argument of its name.
  void run(const Arg& change = qc_arg{"", QC_ARG_NONE, {}}) const {
    std::vector<Arg> args{{"x", x}, {"w", w}, {"y", y}};
    std::erase_if(args, [&](const Arg& arg) { return std::string_view(arg.name) == change.name; });
    args.push_back(change);
    plan.run(args, launch);
  }

  Registry registry;
  Device device;
  Weights w;
  Plan plan;
  Tensor x = tensor(QC_F16, {4, 64}, device);
  Tensor y = tensor(QC_F16, {4, 8}, device);
  Launch launch;
};

}  // namespace

TEST_CASE_FIXTURE(Qgemm, "the kernel gets every name, with defaults and explicit strides") {
  run();
  CHECK(seen("M") == "4");
  CHECK(seen("K") == "64");
  CHECK(seen("activation") == "none");
  CHECK(seen("dtype") == "f16");
  CHECK(seen("x") == "f16 [4, 64] by [64, 1]");
  CHECK(seen("w") == "toy [1, 8, 64]");
  CHECK(seen("bias") == "none");
  run({"bias", tensor(QC_F16, {8})});
  CHECK(seen("bias") == "f16 [8] by [1]");
  for (const Arg& repeated : {Arg("format", "TOY"), Arg("dtype", "f16"), Arg("M", 4), Arg("K", 64)})
    CHECK_NOTHROW(run(repeated));
}

TEST_CASE_FIXTURE(Qgemm, "a plan serves every M up to its bound, past 2^31 elements and down to none") {
  for (const int64_t m : {int64_t{1} << 30, int64_t{1}, int64_t{0}}) {
    x.shape[0] = y.shape[0] = m;
    if (m == 0) x.data = y.data = nullptr;
    run();
    CHECK(seen("M") == std::to_string(m));
  }
  x = tensor(QC_F16, {(1 << 30) + 1, 64});
  y = tensor(QC_F16, {(1 << 30) + 1, 8});
  CHECK_REFUSED(QC_INVALID_SHAPE, "M is 1073741825, above the planned bound 1073741824", run());
}

TEST_CASE_FIXTURE(Qgemm, "wrong shapes, dtypes and names") {
  CHECK_REFUSED(QC_INVALID_SHAPE,
                "qgemm/toy: x is f16 [4, 32], but must be dtype [M, K]; the plan has K = 64",
                run({"x", tensor(QC_F16, {4, 32})}));
  CHECK_REFUSED(QC_INVALID_SHAPE, "the other arguments give M = 4", run({"y", tensor(QC_F16, {5, 8})}));
  CHECK_REFUSED(QC_INVALID_SHAPE, "x is f16 [64]", run({"x", tensor(QC_F16, {64})}));
  CHECK_REFUSED(QC_INVALID_SHAPE, "[-4, 64], which is negative", run({"x", tensor(QC_F16, {-4, 64})}));
  CHECK_REFUSED(QC_INVALID_SHAPE, "more than 2^56", run({"x", tensor(QC_F16, {int64_t{1} << 58, 64})}));
  CHECK_REFUSED(QC_INVALID_SHAPE, "K is 32, but the plan has 64", run({"K", 32}));
  CHECK_REFUSED(QC_UNSUPPORTED_DTYPE, "x is bf16 [4, 64]", run({"x", tensor(QC_BF16, {4, 64})}));
  CHECK_REFUSED(QC_UNSUPPORTED_DTYPE, "must be i32 [K]", run({"perm", tensor(QC_I64, {64})}));
  CHECK_REFUSED(QC_UNSUPPORTED_DTYPE, "unknown dtype 99", run({"x", tensor(99, {4, 64})}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "missing y", run(qc_arg{"y", QC_ARG_NONE, {}}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "did you mean \"bias\"?", run({"bais", x}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "x must be a tensor, but is weights", run({"x", w}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "unknown kind -3", run(qc_arg{"x", -3, {}}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "x is null", run(qc_arg_tensor("x", nullptr)));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "but the plan has \"none\"", run({"activation", "gelu_tanh"}));
  x.rank = 9;
  CHECK_REFUSED(QC_INVALID_SHAPE, "x has rank 9", run());
}

TEST_CASE("every argument is on the plan's device") {
  Qgemm call({.device = QC_CUDA});
  CHECK_NOTHROW(call.run());
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "x is on cpu, but the plan is for cuda:0",
                call.run({"x", tensor(QC_F16, {4, 64})}));
  call.w.device = cuda(1);
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "w is on cuda:1", call.run());
}

TEST_CASE_FIXTURE(Qgemm, "strides are honoured or refused, never taken for dense") {
  run({"x", strided(x, {100, 1})});
  CHECK(seen("x") == "f16 [4, 64] by [100, 1]");
  run({"x", strided(x, {0, 1})});
  CHECK(seen("x") == "f16 [4, 64] by [0, 1]");
  CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "last axis must be contiguous", run({"x", strided(x, {1, 4})}));
  CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "cannot be negative", run({"x", strided(x, {-64, 1})}));
  CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "more than 2^56", run({"x", strided(x, {INT64_MAX, 1})}));
  CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "must not overlap", run({"y", strided(y, {7, 1})}));
  CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "must not overlap", run({"y", strided(y, {0, 1})}));
  for (const int64_t m : {1, 0}) {
    x.shape[0] = y.shape[0] = m;
    run({"x", strided(x, {-5, m})});
    CHECK(seen("x") == "f16 [" + std::to_string(m) + ", 64] by [64, 1]");
  }
}

TEST_CASE_FIXTURE(Qgemm, "addresses are aligned, and an output overlaps nothing") {
  CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "x must be aligned to 2 bytes", run({"x", moved(x, 1)}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "its data is null", run({"x", Tensor(nullptr, QC_F16, {4, 64})}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "end of the address space",
                run({"x", Tensor(reinterpret_cast<void*>(UINTPTR_MAX - 1), QC_F16, {4, 64})}));
  y.data = x.data;
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "y is written, but overlaps x", run({"y", moved(y, 510)}));
  CHECK_NOTHROW(run({"y", moved(y, 512)}));
  y.data = w.data;
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "y is written, but overlaps w", run({"y", moved(y, -62)}));
  CHECK_NOTHROW(run({"y", moved(y, -64)}));
}

TEST_CASE_FIXTURE(Qgemm, "weights are checked against their format") {
  SUBCASE("canonical bytes may be at any address, with bytes to spare") {
    w.data = static_cast<char*>(w.data) + 1;
    w.bytes += 5;
    CHECK_NOTHROW(run());
    w.bytes -= 6;
    CHECK_REFUSED(QC_INVALID_SHAPE, "w has 287 bytes, but 1 x 8 x 64 canonical weights in toy take 288",
                  run());
  }
  SUBCASE("prepared") {
    w = placed(registry.weights("toy", 8, 64, cpu, Layout::prepared));
    CHECK(w.layout == kLayoutTag);
    CHECK_NOTHROW(run());
    w.data = static_cast<char*>(w.data) + 8;
    CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "aligned to 16 bytes", run());
    w.bytes = 288;
    CHECK_REFUSED(QC_INVALID_SHAPE, "prepared weights in toy take 1024", run());
    w.layout = kLayoutTag + 1;
    CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "prepare it again", run());
  }
  SUBCASE("another format or shape") {
    w.format = "q4_0";
    CHECK_REFUSED(QC_UNSUPPORTED_FORMAT, "w is in the format \"q4_0\", but the plan is for toy", run());
    w = placed(registry.weights("toy", 8, 64, cpu, Layout::canonical, 2));
    CHECK_REFUSED(QC_INVALID_SHAPE, "w is [2, 8, 64], but must be [N, K]", run());
  }
  SUBCASE("the size query") {
    CHECK(registry.weights("toy", 1 << 20, 1 << 20).bytes == uint64_t{18} << 35);
    CHECK(registry.weights("toy", 0, 64).bytes == 0);
    CHECK_REFUSED(QC_INVALID_SHAPE, "pad K to 64", registry.weights("toy", 1, 33));
    CHECK_REFUSED(QC_INVALID_SHAPE, "negative", registry.weights("toy", -1, 32));
    CHECK_REFUSED(QC_INVALID_SHAPE, "2^48", registry.weights("toy", int64_t{1} << 40, int64_t{1} << 40));
  }
}

TEST_CASE_FIXTURE(Stage, "prepare checks layouts and row ranges in each run") {
  toy({.operation = "prepare"});
  const Registry registry = open();
  const Plan plan = registry.plan("prepare", cpu, {{"format", "toy"}});
  const Weights part = placed(registry.weights("toy", 64, 32));
  const Weights whole = placed(registry.weights("toy", 130, 32, cpu, Layout::prepared));
  const auto run = [&](int64_t begin) {
    plan.run({{"canonical", part}, {"prepared", whole}, {"row_begin", begin}});
  };
  run(64);
  CHECK(seen("row_begin") == "64");
  CHECK_REFUSED(QC_INVALID_SHAPE, "(row_begin + R <= N is false with R = 64, N = 130, row_begin = 128)",
                run(128));
  CHECK_REFUSED(QC_INVALID_SHAPE, "overflows", run(INT64_MAX));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "must be at least 0", run(-64));
  CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "prepared must be prepared",
                plan.run({{"canonical", part}, {"prepared", placed(part)}}));
  CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "canonical must be canonical",
                plan.run({{"canonical", whole}, {"prepared", whole}}));
}

TEST_CASE("the workspace is large enough, aligned and apart") {
  Qgemm call({.plan = [](const qc_planning* /*planning*/, qc_planned* planned) -> qc_status {
    planned->workspace_bytes = 1000;
    return QC_OK;
  }});
  const auto run_with = [&](void* workspace, uint64_t bytes, uint32_t flags = 0) {
    call.launch = {nullptr, workspace, bytes, flags};
    call.run();
  };
  CHECK_NOTHROW(run_with(unused_address(), 1000, QC_RUN_CONSTANT_WEIGHTS));
  CHECK_REFUSED(QC_INSUFFICIENT_WORKSPACE, "has 999 bytes, but the plan needs 1000",
                run_with(unused_address(), 999));
  CHECK_REFUSED(QC_INSUFFICIENT_WORKSPACE, "has 0 bytes", run_with(nullptr, 1000));
  CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "aligned to 256",
                run_with(static_cast<char*>(unused_address()) + 128, 1000));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "the workspace is written, but overlaps x", run_with(call.x.data, 1000));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "unknown flags: 2", run_with(unused_address(), 1000, 3));
}

TEST_CASE("a fault sets the status word, and on the CPU is an error too") {
  const auto run_and_fault = [](const void* /*state*/, const qc_call* call) -> qc_status {
    *call->launch->status |= QC_FAULT_INDEX;
    return QC_OK;
  };
  for (const int32_t device : {QC_CPU, QC_CUDA}) {
    Qgemm call({.device = device, .run = run_and_fault});
    uint32_t status = QC_FAULT_VALUE;
    call.launch.status = &status;
    CHECK(outcome_of([&] { call.run(); }).first == (device == QC_CPU ? QC_INVALID_ARGUMENT : QC_OK));
    CHECK(status == (QC_FAULT_INDEX | QC_FAULT_VALUE));
  }
}

TEST_CASE("a kernel's failure reaches the host as a status, however it fails") {
  const auto failure_of = [](decltype(qc_kernel::run) run) {
    return outcome_of([&] { Qgemm({.run = run}).run(); });
  };
  using Outcome = std::pair<qc_status, std::string>;
  CHECK(failure_of([](const void*, const qc_call*) -> qc_status {
          host().set_error("too wide");
          return QC_INVALID_SHAPE;
        }) == Outcome{QC_INVALID_SHAPE, "qgemm/toy: too wide"});
  CHECK(failure_of([](const void*, const qc_call*) { return -77; }) ==
        Outcome{QC_RUNTIME_ERROR, "qgemm/toy: the plugin failed and gave no reason"});
  CHECK(failure_of([](const void*, const qc_call*) -> qc_status { throw 1; }).first == QC_RUNTIME_ERROR);
}
