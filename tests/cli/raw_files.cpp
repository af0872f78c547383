// pack, unpack and matmul.
#include <cmath>

#include "common/reference.hpp"
#include "quixi.hpp"

namespace qc::test {
namespace {

constexpr size_t kRows = 64;
constexpr size_t kCols = 768;

// Packs, unpacks and multiplies seeded matrices, leaving w.bin and back.f32.
void check_round_trip(const Shell& shell, const std::string& options, double most_error) {
  CAPTURE(options);
  const std::vector<float> w = seeded_floats(kRows * kCols, 1);
  // Above f16's range, so that a narrow copy of the activations would show.
  std::vector<float> x = seeded_floats(3 * kCols, 2);
  for (float& value : x) value *= 1e6F;
  shell.write("w.f32", bytes_of(w));
  shell.write("x.f32", bytes_of(x));
  const std::string common = " --cols " + std::to_string(kCols) + " " + options;
  const Json packed = shell.json("quixi pack w.f32 w.bin" + common);
  CHECK(packed["rows"] == kRows);
  CHECK(packed["bytes"] == shell.read("w.bin").size());
  shell.text("quixi unpack w.bin back.f32" + common + " && quixi matmul w.bin x.f32 y.f32" + common);
  const std::vector<float> decoded = shell.read_floats("back.f32");
  CHECK(relative_error(decoded, w) < most_error);
  CHECK(host::row_error(shell.read_floats("y.f32"), host::reference_product(x, decoded, kCols), kRows)
            .relative < 1e-5);
}

}  // namespace

TEST_CASE("pack, unpack and matmul agree with fp64 on the CPU and on the default device") {
  const Shell shell;
  for (const auto& [format, most_error] :
       {std::pair{"q4_0", 0.1}, {"Q8_0", 0.01}, {"q4_k", 0.1}, {"q6_K", 0.03}}) {
    for (const char* device : {" --device cpu", ""})
      check_round_trip(shell, std::string("--format ") + format + device, most_error);
  }
}

TEST_CASE("unpack reads canonical bytes") {
  const Shell shell;
  std::string block("\x00\x38", 2);  // A scale of 0.5.
  std::vector<float> expected;
  for (int code = -16; code < 16; ++code) {
    block += static_cast<char>(code);
    expected.push_back(0.5F * static_cast<float>(code));
  }
  shell.write("w.bin", block);
  CHECK(shell.text("quixi unpack --format q8_0 --cols 32 w.bin /dev/stdout | cat") == bytes_of(expected));
}

TEST_CASE("an empty matrix gives an empty file") {
  const Shell shell;
  shell.write("empty", "");
  shell.write("w.bin", std::string(18, '\0'));
  for (const std::string command : {"pack empty", "unpack empty", "matmul w.bin empty"}) {
    shell.text("rm -f out && quixi " + command + " out --format q4_0 --cols 32");
    CHECK(shell.read("out") == "");
  }
}

TEST_CASE("importance steers the encoder, and is checked") {
  const Shell shell;
  std::vector<float> importance(256, 1);
  for (size_t col = 0; col < importance.size(); col += 8) importance[col] = 1000;
  shell.write("w.f32", bytes_of(seeded_floats(2048, 3)));
  shell.write("i.f32", bytes_of(importance));
  const std::string pack = "quixi pack --format q4_K --cols 256 w.f32 ";
  shell.text(pack + "plain && " + pack + "steered --importance i.f32");
  CHECK(shell.read("plain") != shell.read("steered"));
  CHECK_CONTAINS(shell.refusal(pack + "out --importance w.f32", 1), "256 columns takes 1024");
  importance[9] = -1;
  shell.write("i.f32", bytes_of(importance));
  CHECK_CONTAINS(shell.refusal(pack + "out --importance i.f32", 1), "i.f32: the importance of column 9");
}

TEST_CASE("sizes that do not fit and values that are not finite are explained") {
  const Shell shell;
  std::vector<float> w = seeded_floats(192, 4);
  shell.write("w.f32", bytes_of(w));
  shell.write("w.bin", std::string(36, '\0'));
  const auto refusal = [&](const std::string& line) {
    return shell.refusal("quixi " + line + " out --format q4_0", 1);
  };
  CHECK_CONTAINS(refusal("pack --cols 48 w.f32"), "K is 48, not a multiple of q4_0's block length 32");
  CHECK_CONTAINS(refusal("pack --cols 128 w.f32"),
                 "w.f32 has 768 bytes, but a row of 128 f32 values takes 512");
  CHECK_CONTAINS(refusal("pack --cols 4611686018427387904 w.f32"), "larger than any file");
  CHECK_CONTAINS(refusal("unpack --cols 96 w.bin"), "a row of 96 columns in q4_0 takes 54");
  CHECK_CONTAINS(refusal("matmul --cols 32 w.bin w.bin"), "a row of 32 f32 values takes 128");
  CHECK_CONTAINS(refusal("unpack --cols 32 absent"), "absent: cannot open");
  for (const auto& [value, word] : {std::pair{NAN, "NaN"}, {-INFINITY, "infinity"}}) {
    w[2 * 64 + 37] = value;
    shell.write("w.f32", bytes_of(w));
    CHECK_CONTAINS(refusal("pack --cols 64 w.f32"), std::string("w.f32: ") + word + " at row 2, column 37");
  }
  CHECK(shell.files() == "w.bin w.f32");
}

TEST_CASE("--scales carries a format's planes") {
  const Shell shell;
  shell.install_row8();
  check_round_trip(shell, "--format row8 --scales s.bin", 0.02);
  CHECK(shell.read("s.bin").size() == kRows * 4);
  check_round_trip(shell, "--format row8 --scales row_scale=s.f64", 0.02);
  CHECK(shell.read("s.f64").size() == kRows * 8);

  const std::string unpack = "quixi unpack --cols 768 w.bin out --format ";
  shell.text("mv s.f64 renamed && " + unpack + "row8 --scales renamed && cmp out back.f32");
  CHECK_CONTAINS(shell.refusal(unpack + "row8", 2), "plane row_scale");
  CHECK_CONTAINS(shell.refusal(unpack + "q4_0 --scales s.bin", 2), "has no planes");
  CHECK_CONTAINS(shell.refusal(unpack + "row8 --scales x.f32", 1),
                 "[64]: 256 bytes as f32 or 512 bytes as f64");
  CHECK_CONTAINS(shell.refusal("quixi pack --format row8 --cols 768 w.f32 both --scales ./both", 1),
                 "two outputs");
}

TEST_CASE("an output is whole or absent, and never replaces an input") {
  const Shell shell;
  shell.install_row8();
  const std::string input = bytes_of(seeded_floats(kRows * kCols, 5));
  shell.write("in", input);
  shell.write("out", "old");
  const std::string pack = "quixi pack --format q8_0 --cols 768 --device cpu in ";
  const std::string pack_planes = "quixi pack --format row8 --cols 768 in out --scales ";

  shell.text("ln -s in soft && ln in hard");
  for (const char* same : {"in", "./in", "soft", "hard"})
    CHECK_CONTAINS(shell.refusal(pack + same, 1), "would overwrite the input");
  CHECK_CONTAINS(shell.refusal(pack + "absent/out", 1), "absent/out: cannot write");
  CHECK_CONTAINS(shell.refusal(pack + "plugins", 1), "Is a directory");
  CHECK_CONTAINS(shell.refusal("ulimit -f 8 && " + pack + "out", 1), "File too large");
  CHECK_CONTAINS(shell.refusal(pack_planes + "absent/scales", 1), "absent/scales: cannot write");
  CHECK(shell.run("ROW8_FAULT=terminate " + pack_planes + "scales").status == 128 + 15);
  CHECK(shell.files() == "hard in out plugins soft");
  CHECK(shell.read("out") == "old");
  CHECK(shell.read("in") == input);

  CHECK(shell.text("chmod 640 out && ln -s out link && " + pack + "link && stat -c '%a %s' out") ==
        "640 52224\n");
}

TEST_CASE("progress shows on a terminal only" * doctest::test_suite("terminal")) {
  const Shell shell;
  if (shell.run("command -v script").status != 0) return skip("the program `script` is not installed");
  shell.write("in", bytes_of(seeded_floats(64, 6)));
  const std::string pack = "TERM=xterm quixi pack --format q8_0 --cols 32 in out";
  CHECK_CONTAINS(shell.text("script -qec '" + pack + "' log"), "s  packing in\r\x1b[K");
  CHECK(shell.run(pack).err.find('\r') == std::string::npos);
}

}  // namespace qc::test
