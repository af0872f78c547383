#include "stage.hpp"

#include <array>
#include <thread>

using namespace qc;
using namespace qc::test;

namespace {

std::vector<Arg> toy_problem(int64_t m = 4) {
  return {{"format", "toy"}, {"dtype", "f16"}, {"M", m}, {"N", 8}, {"K", 64}};
}

std::vector<Arg> with(std::vector<Arg> args, const Arg& arg) {
  std::erase_if(args, [&](const Arg& old) { return std::string_view(old.name) == arg.name; });
  args.push_back(arg);
  return args;
}

std::string chosen(const Plan& plan) {
  return json_at(plan.describe(), "/plugin") + "/" + json_at(plan.describe(), "/kernel");
}

template <qc_status status>
qc_status plan_and_fail(const qc_planning* /*planning*/, qc_planned* /*planned*/) {
  host().set_error("not today");
  return status;
}

struct Acme : Stage {
  Acme() {
    copy_manifest("acme.yaml");
    copy_library("acme.so", "acme.so");
  }
};

}  // namespace

TEST_CASE_FIXTURE(Stage, "a plan is made from names, or from tensors that stand in for them") {
  toy();
  const Registry registry = open();
  const std::string values = R"({"M":4,"N":8,"K":64,"format":"toy","dtype":"f16","activation":"none"})";
  const Plan named = registry.plan("qgemv", cpu, with(toy_problem(), {"format", "TOY"}));
  CHECK(json_at(named.describe(), "/values") == values);
  CHECK(json_at(named.describe(), "/operation") == "qgemm");
  CHECK(json_at(named.describe(), "/arch") == "null");
  CHECK(show(named.shape("y")) == "f16 [4, 8]");

  const Weights w = registry.weights("toy", 8, 64);
  const Tensor x(nullptr, QC_F16, {4, 64});
  CHECK(json_at(registry.plan("qgemm", {}, {{"x", x}, {"w", w}}).describe(), "/values") == values);
  CHECK(show(registry.plan("qgemm", cpu, {{"x", x}, {"w", w}, {"M", 99}}).shape("y")) == "f16 [99, 8]");
  CHECK_REFUSED(QC_INVALID_SHAPE, "above its bound 2",
                registry.plan("qgemm", cpu, {{"x", x}, {"w", w}, {"M", 2}}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "planning needs N, format", registry.plan("qgemm", cpu, {{"x", x}}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "w is on cpu, but x is on cuda:0",
                registry.plan("qgemm", {}, {{"x", tensor(QC_F16, {4, 64}, cuda())}, {"w", w}}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "has no tensor \"z\"", named.shape("z"));
}

TEST_CASE_FIXTURE(Stage, "a wrong request says what is wrong, and loads nothing") {
  const Puppet& plugin = toy();
  const Registry registry = open();
  const auto plan = [&](const Arg& arg) { return registry.plan("qgemm", cpu, with(toy_problem(), arg)); };
  CHECK_REFUSED(QC_INVALID_SHAPE,
                "is 4100, which is not a multiple of the block length 32 of toy; pad K to 4128",
                plan({"K", 4100}));
  CHECK_REFUSED(QC_INVALID_SHAPE, "qgemm: M is -1", plan({"M", -1}));
  CHECK_REFUSED(QC_INVALID_SHAPE, "more than 2^56 elements", plan({"M", int64_t{1} << 55}));
  CHECK_REFUSED(QC_UNSUPPORTED_DTYPE, "dtype is \"i8\", but must be f16 or bf16 or f32",
                plan({"dtype", "i8"}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "activation is \"relu\"", plan({"activation", "relu"}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "did you mean \"activation\"?", plan({"activaton", "none"}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "M must be an integer, but is a float", plan({"M", 4.0}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "dtype is null", plan(qc_arg_string("dtype", nullptr)));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "M is given twice", registry.plan("qgemm", cpu, {{"M", 1}, {"M", 1}}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "names no device", registry.plan("qgemm", {}, toy_problem()));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "the device is cuda:-1",
                registry.plan("qgemm", cuda(-1), toy_problem()));
  CHECK_REFUSED(QC_NOT_IMPLEMENTED, "qgemm/toy: there is no cuda kernel; there is one for cpu",
                registry.plan("qgemm", cuda(), toy_problem()));
  CHECK(plugin.times_entered() == 0);
}

TEST_CASE_FIXTURE(Stage,
                  "the best kernel that fits is chosen, and the description says why the others were not") {
  Puppet& plugin = toy({.device = QC_CUDA});
  plugin.add_kernel(
      {.device = QC_CUDA, .format = "toy", .name = "small", .keys = "priority: 1, when: M <= 16"});
  plugin.add_kernel(
      {.device = QC_CUDA, .format = "toy", .name = "future", .keys = "priority: 2, min_arch: 100"});
  const Registry registry = open();
  const Plan plan = registry.plan("qgemm", cuda(), toy_problem(17));
  CHECK(chosen(plan) == "toy/default");
  CHECK(json_at(plan.describe(), "/arch") == "90");
  CHECK(json_column(plan.describe(), "/candidates", "chosen") == Strings{"false", "false", "true"});
  CHECK(json_at(plan.describe(), "/candidates/0/reason") == "needs sm100 or later, and the GPU is sm90");
  CHECK(json_at(plan.describe(), "/candidates/1/reason") == "needs M <= 16, but M = 17");
  CHECK(chosen(registry.plan("qgemm", cuda(), toy_problem(16))) == "toy/small");
  CHECK(chosen(registry.plan("qgemm", cuda(), toy_problem(), {.kernel = "toy/default"})) == "toy/default");
  CHECK_REFUSED(QC_NOT_IMPLEMENTED, "needs M <= 16",
                registry.plan("qgemm", cuda(), toy_problem(17), {.kernel = "small"}));
  CHECK_REFUSED(QC_RUNTIME_ERROR, "there is no such GPU", registry.plan("qgemm", cuda(5), toy_problem()));
}

TEST_CASE_FIXTURE(Stage, "a dry plan sees a typical GPU, touches none, and cannot run") {
  const auto plan_dry = [](const qc_planning* planning, qc_planned* planned) -> qc_status {
    CHECK(planning->dry == 1);
    planned->variant = planning->gpu->multiprocessors == 132 ? "wide" : "narrow";
    planned->reason = "because";
    planned->workspace_bytes = 512;
    return QC_OK;
  };
  toy({.device = QC_CUDA, .plan = plan_dry}).table.describe_gpu = [](int32_t, qc_gpu_info*) -> qc_status {
    return QC_RUNTIME_ERROR;
  };
  const Registry registry = open();
  const auto plan = [&](int32_t arch, Device device = cuda()) {
    return registry.plan("qgemm", device, toy_problem(), {.assume_arch = arch});
  };
  CHECK(json_at(plan(90).describe(), "/variant") == "wide");
  CHECK(json_at(plan(80).describe(), "/variant") == "narrow");
  CHECK(json_at(plan(120).describe(), "/reason") == "because");
  CHECK(plan(86).workspace_bytes() == 512);
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "cannot run", plan(90).run({}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "one of 80, 86, 89, 90, 100, 120", plan(75));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "needs a CUDA device", plan(90, cpu));
  CHECK_REFUSED(QC_RUNTIME_ERROR, "gave no reason", plan(0));
}

TEST_CASE_FIXTURE(Stage,
                  "planning passes over broken and unwilling kernels, but never from CUDA to the CPU") {
  toy();
  Puppet& broken = puppet("broken");
  broken.add_kernel({.keys = "priority: 2"});
  broken.add_kernel({.device = QC_CUDA});
  broken.refuse_to_start();
  puppet("shy").add_kernel({.keys = "priority: 1", .plan = plan_and_fail<QC_NOT_IMPLEMENTED>});
  const Plan plan = open().plan("qgemm", cpu, toy_problem());
  CHECK(chosen(plan) == "toy/default");
  CHECK_CONTAINS(json_at(plan.describe(), "/candidates/0/reason"), "the licence has expired");
  CHECK(json_at(plan.describe(), "/candidates/1/reason") == "not today");
  CHECK_REFUSED(QC_ADAPTER_NOT_WIRED, "the licence has expired", open().plan("qgemm", cuda(), toy_problem()));

  puppet("faulty").add_kernel({.keys = "priority: 3", .plan = plan_and_fail<QC_RUNTIME_ERROR>});
  CHECK_REFUSED(QC_RUNTIME_ERROR, "qgemm/toy: not today", open().plan("qgemm", cpu, toy_problem()));
}

TEST_CASE_FIXTURE(Stage, "a kernel is never given what it did not ask about") {
  toy({.keys = "priority: 1", .plan = plan_and_ask_nothing});
  const Registry registry = open();
  const Weights w = placed(registry.weights("toy", 8, 64));
  const std::vector<Arg> gelu = with(toy_problem(), {"activation", "gelu_tanh"});
  const Tensor x = tensor(QC_F16, {4, 64});
  const Tensor y = tensor(QC_F16, {4, 8});
  const Tensor bias = tensor(QC_F16, {8});
  const Plan plain = registry.plan("qgemm", cpu, with(toy_problem(), {"activation", "none"}));
  CHECK_NOTHROW(plain.run({{"x", x}, {"w", w}, {"y", y}}));
  CHECK_REFUSED(QC_NOT_IMPLEMENTED, "does not support the given bias",
                plain.run({{"x", x}, {"w", w}, {"y", y}, {"bias", bias}}));
  CHECK_REFUSED(QC_NOT_IMPLEMENTED, "does not support the given activation",
                registry.plan("qgemm", cpu, gelu));

  puppet("newer").add_kernel({});
  CHECK(chosen(open().plan("qgemm", cpu, gelu)) == "newer/default");
  CHECK(chosen(open().plan("qgemm", cpu, with(toy_problem(), {"bias", bias}))) == "newer/default");
}

TEST_CASE_FIXTURE(Stage, "a kernel learns only the values that every run shares") {
  const auto plan = [](const qc_planning* planning, qc_planned* /*planned*/) {
    qc_arg value{};
    for (const char* name : {"N", "row_begin", "prepared"}) {
      check(host().argument(planning, name, nullptr, &value));
      CHECK(value.kind == QC_ARG_NONE);
    }
    check(host().argument(planning, "format", nullptr, &value));
    CHECK(value.value.string == std::string(planning->format));
    return host().argument(planning, "row_began", nullptr, &value);
  };
  toy({.operation = "prepare", .plan = plan});
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "did you mean \"row_begin\"?",
                open().plan("prepare", cpu, {{"format", "toy"}, {"N", 64}}));
}

TEST_CASE_FIXTURE(Stage, "a kernel that plans itself is stopped") {
  toy({.plan = [](const qc_planning* planning, qc_planned* /*planned*/) {
    const std::vector<Arg> args = toy_problem();
    const qc_plan_request request{QC_PLAN_REQUEST_SIZE, 0,           "qgemm", cpu,
                                  args.data(),          args.size(), nullptr, 0};
    qc_plan* inner = nullptr;
    return host().plan_create(planning->registry, &request, &inner);
  }});
  CHECK_REFUSED(QC_RUNTIME_ERROR, "qgemm/toy: plans are nested", open().plan("qgemm", cpu, toy_problem()));
}

TEST_CASE_FIXTURE(Acme, "a stranger's operation runs, in a plan that outlives its registry") {
  const Plan plan = open().plan("acme_square_scale", cpu, {{"N", 64}, {"factor", 3}});
  const std::array x{1.0F, 2.0F};
  std::array<float, 2> y{};
  alignas(QC_WORKSPACE_ALIGNMENT) std::array<char, 256> workspace{};
  plan.run({{"x", Tensor(x.data(), QC_F32, {2})}, {"y", Tensor(y.data(), QC_F32, {2})}},
           {nullptr, workspace.data(), workspace.size()});
  CHECK(y == std::array{9.0F, 18.0F});
  CHECK(chosen(plan) == "acme/default");
}

TEST_CASE_FIXTURE(Acme, "a plugin plans another plugin's kernel") {
  puppet("rival").add_kernel({.operation = "acme_scale", .keys = "priority: 1"});
  const Plan plan = open().plan("acme_square_scale", cpu, {{"N", 64}});
  plan.run({{"x", tensor(QC_F32, {5})}, {"y", tensor(QC_F32, {5})}, {"factor", 2.5}},
           {nullptr, unused_address(), 256});
  CHECK(seen("N") == "5");
  CHECK(seen("factor") == "2.500000");
}

TEST_CASE_FIXTURE(Acme, "threads share a registry and a plan, and each has its own last error") {
  const Puppet& plugin = toy();
  const Registry registry = open();
  const Plan shared = registry.plan("acme_scale", cpu, {{"N", 1}});
  std::array<int, 8> right{};
  std::vector<std::jthread> threads;
  for (size_t id = 0; id < right.size(); ++id) {
    threads.emplace_back([&, id] {
      for (int round = 0; round < 200; ++round) {
        registry.load("toy");
        float value = 2;
        const Tensor x(&value, QC_F32, {1});
        shared.run({{"x", x}, {"y", x}, {"factor", id}});
        registry.call("acme_scale", {{"x", x}, {"y", x}, {"factor", 2}});
        const std::string name = "thread" + std::to_string(id);
        qc_load(registry.get(), name.c_str());
        const bool described = !registry.describe(QC_FORMAT, "toy").empty() && !shared.describe().empty();
        const bool own_error = std::string(qc_last_error()).find(name) != std::string::npos;
        right[id] += value == static_cast<float>(4 * id) && described && own_error ? 1 : 0;
      }
    });
  }
  threads.clear();
  for (const int count : right) CHECK(count == 200);
  CHECK(plugin.times_entered() == 1);
}
