// What files and requests can get wrong. tests/package/checkpoint_host.c has what only C can.
#include "samples.hpp"

namespace qc::test {
namespace {

void check_refused(qc_status status, const std::string& part, const std::function<void()>& action) {
  try {
    action();
    FAIL_CHECK("accepted: ", part);
  } catch (const Error& error) {
    CHECK_CONTAINS(error.what(), part);
    CHECK(error.status() == status);
  }
}

void check_refused(qc_status status, const std::string& part, const Checkpoint& model,
                   const std::vector<std::string>& names, ParameterOptions options = {},
                   Device device = cpu) {
  check_refused(status, part, [&] { static_cast<void>(model.parameter(names, device, options)); });
}

Checkpoint mixed() {
  return opened(GgufWriter()
                    .tensor("gate", {2, 64}, kTypeQ8_0, blocks("q8_0", {2, 64}, 1))
                    .tensor("coarse", {2, 64}, kTypeQ4_0, blocks("q4_0", {2, 64}, 1))
                    .tensor("narrow", {2, 32}, kTypeQ8_0, blocks("q8_0", {2, 32}, 1))
                    .tensor("dense", {2, 64}, kTypeF16, std::string(256, 0))
                    .bytes());
}

// The tensor w, as packed weights in our own safetensors.
SafetensorsWriter described(const nlohmann::json& description, const std::string& bytes) {
  return SafetensorsWriter()
      .entry("__metadata__",
             nlohmann::json{{"quixicore.version", "1"}, {"quixicore.weights.w", description.dump()}}.dump())
      .tensor("w", "U8", "[1," + std::to_string(bytes.size()) + "]", bytes);
}

TEST_CASE("a file that cannot be opened is named, with the cause") {
  const std::string whole = GgufWriter().tensor("w", {2, 64}, kTypeQ8_0, blocks("q8_0", {2, 64}, 1)).bytes();
  check_refused(QC_INVALID_ARGUMENT, "it may be truncated",
                [&] { opened(whole.substr(0, whole.size() - 1)); });
  check_refused(QC_INVALID_ARGUMENT, "model.safetensors: ", [] { opened("neither of the two containers"); });
  check_refused(QC_INVALID_ARGUMENT, "has a NUL in its name",
                [] { opened(SafetensorsWriter().tensor("a\\u0000b", "U8", "[1]", "x").bytes()); });
  check_refused(QC_INVALID_ARGUMENT, "it has no general.architecture",
                [] { static_cast<void>(mixed().settings(QC_ARCHITECTURE)); });
}

TEST_CASE("a request is checked before anything is read") {
  const Checkpoint model = mixed();
  check_refused(QC_INVALID_ARGUMENT, R"(unknown tensor "gates"; did you mean "gate"?)", model, {"gates"});
  check_refused(QC_INVALID_ARGUMENT, "names no tensor", model, {});
  check_refused(QC_INVALID_ARGUMENT, "unknown flags: 4", model, {"gate"}, {.flags = 4});
  check_refused(QC_UNSUPPORTED_DTYPE, "dtype is i32", model, {"dense"}, {.dtype = QC_I32});
  check_refused(QC_INVALID_ARGUMENT, "device has the type 0", model, {"gate"}, {}, Device{});
  check_refused(QC_UNSUPPORTED_LAYOUT, "set QC_PARAMETER_TAKES_PERM", Gptq().open(), {"layer.weight"});
  check_refused(QC_UNSUPPORTED_DTYPE, "stands for the type C64",
                opened(SafetensorsWriter().tensor("w", "C64", "[1]", std::string(8, 0)).bytes()), {"w"});
}

TEST_CASE("only like weights are joined") {
  const Checkpoint model = mixed();
  check_refused(QC_UNSUPPORTED_FORMAT, R"(tensor "gate": it is q8_0, but "coarse" is q4_0)", model,
                {"gate", "coarse"});
  check_refused(QC_INVALID_SHAPE, R"(it is [2, 64] and "narrow" is [2, 32])", model, {"gate", "narrow"});
  check_refused(QC_INVALID_ARGUMENT, R"("dense" is dense)", model, {"gate", "dense"});
  check_refused(QC_INVALID_ARGUMENT, "has planes", nvfp4_sample(), {"layer.weight", "layer.weight"});
  check_refused(QC_INVALID_ARGUMENT, "is permuted", Gptq().open(), {"layer.weight", "layer.weight"},
                {.flags = QC_PARAMETER_TAKES_PERM});
}

TEST_CASE("weights that contradict their description are refused") {
  const std::string block(34, 0);
  check_refused(QC_INVALID_SHAPE, "it has 34 bytes, but its shape takes 68 in q8_0",
                opened(described({{"format", "q8_0"}, {"shape", {2, 32}}}, block).bytes()), {"w"});
  check_refused(QC_UNSUPPORTED_FORMAT, "strangers",
                opened(described({{"format", "strangers"}, {"shape", {1, 32}}}, block).bytes()), {"w"});

  const Parameter repeats =
      opened(described({{"format", "q8_0"}, {"shape", {1, 32}}, {"perm", true}}, block)
                 .tensor("w.perm", "I32", "[32]", std::string(128, 0))
                 .bytes())
          .parameter("w", cpu, {.flags = QC_PARAMETER_CANONICAL | QC_PARAMETER_TAKES_PERM});
  const Buffer memory = registry().allocate(cpu, repeats.bytes());
  check_refused(QC_INVALID_ARGUMENT, "is not a permutation",
                [&] { repeats.load(memory.data(), memory.bytes()); });
  CHECK(repeats.weights()->data == nullptr);
}

TEST_CASE("memory and a workspace that will not do are refused") {
  const Parameter parameter = mixed().parameter("gate", cpu);
  const uint64_t bytes = parameter.bytes();
  const Buffer memory = registry().allocate(cpu, bytes + 16);
  const Buffer workspace = registry().allocate(cpu, parameter.workspace_bytes());
  const Launch launch(nullptr, workspace.data(), workspace.bytes());
  check_refused(QC_INVALID_ARGUMENT, "the memory has 1 bytes",
                [&] { parameter.load(memory.data(), 1, launch); });
  check_refused(QC_INVALID_ARGUMENT, "the memory is null", [&] { parameter.load(nullptr, bytes, launch); });
  check_refused(QC_UNSUPPORTED_LAYOUT, "aligned to 16",
                [&] { parameter.load(static_cast<char*>(memory.data()) + 8, bytes, launch); });
  check_refused(QC_INSUFFICIENT_WORKSPACE, "the workspace has 0 bytes, but it needs 136",
                [&] { parameter.load(memory.data(), bytes); });
  check_refused(QC_INVALID_ARGUMENT, "overlaps", [&] {
    parameter.load(memory.data(), bytes, {nullptr, memory.data(), bytes});
  });
}

}  // namespace
}  // namespace qc::test
