// inspect and run.
#include <cmath>

#include "checkpoint/writers.hpp"
#include "common/numbers.hpp"
#include "quixi.hpp"

namespace qc::test {
namespace {

std::string dense_bytes(size_t count, qc_dtype dtype, float scale = 1) {
  std::vector<float> values = seeded_floats(count, count);
  for (float& value : values) value *= scale;
  const host::Bytes bytes = host::encode(values, dtype);
  return {bytes.begin(), bytes.end()};
}

// The first tensor leaves all the others unaligned.
std::string dense_model() {
  return SafetensorsWriter()
      .tensor("flag", "U8", "[1]", "x")
      .tensor("layers.0.up", "BF16", "[96,544]", dense_bytes(96 * 544, QC_BF16))
      .tensor("layers.1.up", "BF16", "[96,544]", dense_bytes(96 * 544, QC_BF16))
      .tensor("down", "F16", "[40,256]", dense_bytes(40 * 256, QC_F16, 1e-4F))
      .tensor("head", "F32", "[33,256]", dense_bytes(33 * 256, QC_F32, 500))
      .tensor("ids", "I32", "[2,32]", std::string(256, '\0'))
      .bytes();
}

std::string packed_model(bool big_endian) {
  GgufWriter file{big_endian};
  host::Random random(8);
  std::string blocks;
  for (int block = 0; block < 2 * 48 * 2; ++block) {
    blocks += file.number(host::to_f16(0.01F + 0.001F * static_cast<float>(block)));
    for (int code = 0; code < 32; ++code) blocks += static_cast<char>(random.next());
  }
  std::string dense;
  for (const float value : seeded_floats(40 * 32, 9)) dense += file.number(value);
  return file.key("epsilon", kF32, file.number(1e-5F))
      .key("words", kArray, file.array(kString, 2, file.text("\x1b[2J") + file.text("\xff")))
      .tensor("experts", {2, 48, 64}, kTypeQ8_0, blocks)
      .tensor("dense", {40, 32}, kTypeF32, dense)
      .tensor("odd", {1, 256}, kTypeQ8_K, std::string(292, '\0'))
      .bytes();
}

}  // namespace

TEST_CASE("inspect gives metadata and tensors") {
  const Shell shell;
  shell.write("model", packed_model(true));
  const Json model = shell.json("quixi inspect model");
  CHECK(model["byte_order"] == "big");
  CHECK(model["metadata"]["epsilon"] == 1e-5);
  CHECK(model["metadata"]["words"] == Json::array({"\x1b[2J", "\xEF\xBF\xBD"}));
  CHECK(model["tensors"][0]["name"] == "experts");
  CHECK(model["tensors"][0]["type"] == "Q8_0");
  CHECK(model["tensors"][0]["shape"] == Json::array({2, 48, 64}));
  const std::string text = shell.text("quixi inspect model");
  CHECK_CONTAINS(text, "GGUF v3, big-endian, 1 file, 2 keys, 3 tensors");
  CHECK(text.find('\x1b') == std::string::npos);

  shell.write("model", safetensors_file("{}"));
  CHECK(shell.json("quixi inspect model")["metadata"] == Json::object());
  shell.write("model", packed_model(false).substr(0, 1000));
  for (const std::string command : {"inspect", "run"}) {
    CHECK_CONTAINS(shell.refusal("quixi " + command + " model --json", 1),
                   "model: offset 97: tensor \"experts\" needs");
  }
}

TEST_CASE("inspect reads files that other programs wrote" * doctest::test_suite("outside")) {
  const auto folder = outside_data("files");
  if (!folder) return;
  const Shell shell;
  for (const auto& [name, tensors] : {std::pair{"ggml-vocab-llama-spm.gguf", 0},
                                      {"test-le-v3.gguf", 3},
                                      {"dummy.gguf", 10},
                                      {"model.with_metadata.safetensors", 36},
                                      {"sharded", 36},
                                      {"embeddings-f16.safetensors", 1}}) {
    const std::string line = "quixi inspect " + shell_quoted(*folder / name);
    CHECK(shell.json(line)["tensors"].size() == tensors);
    CHECK_CONTAINS(shell.text(line), std::to_string(tensors) + " tensor");
  }
}

TEST_CASE("run with no file multiplies by a seeded sample, and says why it is on the CPU") {
  const Shell shell;
  const Json report = shell.json("quixi run");
  CHECK(report["device"] == (shell.has_gpu() ? "cuda" : "cpu"));
  const Json& result = report["results"].at(0);
  CHECK(result["format"] == "q4_0");
  CHECK(result["error"] > 0);
  CHECK(result["error"] < 2e-3);
  CHECK(result["quantization_error"].get<double>() == doctest::Approx(0.085).epsilon(0.01));
  CHECK(result["gbps"].get<double>() ==
        doctest::Approx(4096 * 4096 * 4.5 / 8 / result["time_ms"].get<double>() / 1e6));
  CHECK_CONTAINS(shell.text("CUDA_VISIBLE_DEVICES= quixi run"), "cpu, because ");
}

TEST_CASE("run packs one dense matrix of each type and shape") {
  const Shell shell;
  shell.write("model", dense_model());
  for (const std::string options : {"", "--dtype bf16 -m 17", "--dtype f32 -m 70 --device cpu"}) {
    const Json report = shell.json("quixi run model " + options);
    CHECK(report["results"].size() == 3);
    CHECK(report["results"][0]["count"] == 2);
    CHECK(report["total"]["matrices"] == 4);
    CHECK(report["skipped"].at(0)["tensor"] == "ids");
    for (const Json& result : report["results"]) CHECK(result["quantization_error"] < 0.1);
  }
  const std::string misfit = "K is 544, not a multiple of q6_K's block length 256";
  CHECK_CONTAINS(shell.text("quixi run model --format q6_k"), misfit);
  CHECK_CONTAINS(shell.refusal("quixi run model --format q6_k --tensor layers.1.up", 1), misfit);
  CHECK(shell.json("quixi run model --tensor layers.1.up")["results"].size() == 1);
  CHECK_CONTAINS(shell.refusal("quixi run model --tensor layer.1.up", 1), "did you mean \"layers.1.up\"?");
  CHECK_CONTAINS(shell.refusal("quixi run model --tensor flag", 1), "has shape [1]");
  CHECK_CONTAINS(shell.refusal("quixi run model -m 9223372036854775807", 1), "out of memory");
}

TEST_CASE("run uses GGUF tensors as stored, in either byte order") {
  const Shell shell;
  shell.write("little", packed_model(false));
  shell.write("big", packed_model(true));
  const Json little = shell.json("quixi run little");
  const Json big = shell.json("quixi run big");
  CHECK(little["results"][0]["format"] == "q8_0");
  CHECK(little["results"][0]["quantization_error"].is_null());
  for (const size_t index : {0, 1})
    CHECK(little["results"].at(index)["error"] == big["results"].at(index)["error"]);
  CHECK(little["skipped"].at(0)["reason"] == "no plugin provides GGUF type Q8_K (15)");
  CHECK_CONTAINS(shell.refusal("quixi run little --tensor odd", 1), "no plugin provides");
  CHECK_CONTAINS(shell.refusal("quixi run little --tensor experts --format q4_0", 1), "is stored as Q8_0");
}

TEST_CASE("run refuses weights that are not finite, and files with no matrix") {
  const Shell shell;
  std::vector<float> values(64, 1);
  values[35] = NAN;
  shell.write("dense", SafetensorsWriter().tensor("w", "F32", "[2,32]", bytes_of(values)).bytes());
  CHECK_CONTAINS(shell.refusal("quixi run dense", 1), "dense: tensor \"w\": NaN at row 1, column 3");
  shell.write("packed", GgufWriter().tensor("w", {1, 32}, kTypeQ8_0, std::string(34, '\x7e')).bytes());
  CHECK_CONTAINS(shell.refusal("quixi run packed", 1), "decode to NaN at row 0, column 0");
  shell.write("none", GgufWriter().bytes());
  CHECK_CONTAINS(shell.refusal("quixi run none", 1), "no matrix");
}

TEST_CASE("run fails when a kernel is wrong") {
  const Shell shell;
  shell.install_row8();
  shell.write("model", dense_model());
  const std::string line = "quixi run model --tensor head --format row8 --dtype f32 --device cpu";
  CHECK(shell.json(line)["results"][0]["weight_bytes"] == 33 * 256 + 33 * 4);
  const Outcome wrong = shell.run("ROW8_FAULT=wrong " + line);
  CHECK(wrong.status == 1);
  CHECK_CONTAINS(wrong.out, "FAILED");
}

}  // namespace qc::test
