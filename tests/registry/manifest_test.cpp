#include "registry/manifest.hpp"

#include "support/support.hpp"

#include <random>

using namespace qc;
using namespace qc::registry;

namespace {

constexpr std::string_view kHead = "schema_version: 1\nname: acme\nfamily: test\n";
constexpr std::string_view kLibrary = "library: libacme.so\nabi: 1\n";

Manifest parse(const std::string& source) {
  Manifest manifest;
  manifest.path = "/plugins/acme.yaml";
  parse_manifest(source, manifest);
  return manifest;
}

std::string refusal(const std::string& source) {
  try {
    parse(source);
  } catch (const ManifestError& error) {
    return cat(error.place.line, ":", error.place.column, ": ", error.what());
  }
  return "accepted";
}

std::string format_refusal(std::string_view keys) {
  return refusal(cat(kHead, kLibrary, "formats: {f: {block_length: 32, block_bytes: 18, ", keys, "}}"));
}

std::string operation_refusal(std::string_view keys) {
  return refusal(cat(kHead, "operations: {op: {description: d, dims: {N: free}, ", keys, "}}"));
}

std::string attribute_refusal(std::string_view keys) {
  return operation_refusal(cat("attributes: {a: {", keys, "}}"));
}
std::string tensor_refusal(std::string_view keys) {
  return operation_refusal(cat("tensors: {t: {", keys, "}}"));
}

}  // namespace

TEST_CASE("a manifest's values and defaults") {
  const Manifest manifest = parse(cat(kHead, kLibrary, R"yaml(
built_without: [cuda]
formats:
  tiled:
    block_length: 128
    block_bytes: 128
    planes:
      scale: {dtype: [f16, f32], shape: [ceil_div(N, 128), "ceil_div(K, 128)"], row_axis: 0}
kernels:
  - {operation: qgemm, devices: [cpu, cuda]}
)yaml"));
  CHECK(manifest.library == "/plugins/libacme.so");
  const Format& format = manifest.formats.at(0);
  CHECK(format.block_rows == 1);
  CHECK(format.status == std::string("implemented"));
  CHECK(texts_of(format.planes.at(0).shape) == Names{"ceil_div(N, 128)", "ceil_div(K, 128)"});
  CHECK(format.planes[0].dtypes == std::vector<qc_dtype>{QC_F16, QC_F32});
  REQUIRE(manifest.kernels.size() == 2);
  CHECK(manifest.kernels[0].built);
  CHECK_FALSE(manifest.kernels[1].built);
  CHECK(manifest.kernels[1].name == "default");
  CHECK(manifest.kernels[1].min_arch == 80);
}

TEST_CASE("mistakes at the top level") {
  CHECK(refusal(cat(kHead, "libary: x")) == "4:1: unknown key \"libary\"; did you mean \"library\"?");
  CHECK_CONTAINS(refusal(""), "the manifest must be a map of keys and values, but is empty");
  CHECK_CONTAINS(refusal("- a"), "but is a list");
  CHECK_CONTAINS(refusal("name: a\nfamily: b"), "needs the key \"schema_version\"");
  CHECK_CONTAINS(refusal("schema_version: 1\nfamily: b"), "needs the key \"name\"");
  CHECK_CONTAINS(refusal("schema_version: 3\nnovelty: 1"),
                 "1:17: schema_version is 3, but this QuixiCore reads 1 to 2");
  CHECK_CONTAINS(refusal("schema_version: 1\nname: ../x"), "\"../x\" is not a name");
  CHECK_CONTAINS(refusal(cat(kHead, "library: x")), "needs the key \"abi\"");
  CHECK_CONTAINS(refusal(cat(kHead, "library: x\nabi: 2")), "needs ABI 2, but this QuixiCore speaks ABI 1");
  CHECK_CONTAINS(refusal(cat(kHead, "library: \"a\\0b\"\nabi: 1")), "is not a file name");
  CHECK_CONTAINS(refusal(cat(kHead, "interfaces: [a]")), "needs the key \"library\"");
}

TEST_CASE("mistakes in formats and kernels") {
  CHECK_CONTAINS(refusal(cat(kHead, kLibrary, "formats: {f: {block_length: 0, block_bytes: 1}}")),
                 "from 1 to");
  CHECK_CONTAINS(format_refusal("block_rows: 3"), "does not divide 64");
  CHECK_CONTAINS(format_refusal("group: ggfu"), "did you mean \"gguf\"?");
  CHECK_CONTAINS(format_refusal("}, F: {"), "case makes no difference");
  CHECK_CONTAINS(format_refusal("planes: {p: {dtype: f16, shape: [M]}}"), "unknown name \"M\"");
  CHECK_CONTAINS(format_refusal("planes: {p: {dtype: f16, shape: [N], col_axis: 1}}"), "from 0 to 0");
  Names planes;
  for (int i = 0; i < 5; ++i) planes.push_back(cat("p", i, ": {dtype: f16, shape: []}"));
  CHECK_CONTAINS(format_refusal("planes: {" + join(planes) + "}"), "at most 4 planes");

  const auto kernel = [](const char* keys) {
    return refusal(cat(kHead, kLibrary, "kernels: [{operation: a, ", keys, "}]"));
  };
  CHECK_CONTAINS(kernel("devices: [rocm]"), "the choices are cpu, cuda");
  CHECK_CONTAINS(kernel("devices: []"), "give cpu, cuda or both");
  CHECK_CONTAINS(kernel("devices: cuda, min_arch: 90, max_arch: 80"), "\"max_arch\" must be from 90");
}

TEST_CASE("a format's example is one whole block, with no more weights than it has") {
  const auto with = [](const char* keys) {
    return refusal(cat(kHead, kLibrary, "formats: {f: {block_length: 2, block_bytes: 3, ", keys, "}}"));
  };
  CHECK(with("example: {block: 0010 fF, weights: [1, -0.5]}") == "accepted");
  CHECK_CONTAINS(with("example: {block: 0010, weights: [1]}"), "4 digits, but block_bytes needs 6");
  CHECK_CONTAINS(with("example: {block: 0x0010, weights: [1]}"), "in hexadecimal");
  CHECK_CONTAINS(with("example: {block: 001020, weights: [1, 2, 3]}"), "more weights than a block has");
  CHECK_CONTAINS(with("example: {block: 001020, weights: [1]}, planes: {p: {dtype: f16, shape: [N]}}"),
                 "needs a plane");
}

TEST_CASE("mistakes in attributes") {
  CHECK_CONTAINS(attribute_refusal("type: choice"), "needs the key \"values\"");
  CHECK_CONTAINS(attribute_refusal("type: choice, values: [x, x]"), "listed twice");
  CHECK_CONTAINS(attribute_refusal("type: choice, values: [x], default: y"), "not among the values");
  CHECK_CONTAINS(attribute_refusal("type: choice, values: [x], at: run"), "only a number can change");
  CHECK_CONTAINS(attribute_refusal("type: dtype, values: [fp16]"), "did you mean \"f16\"?");
  CHECK_CONTAINS(attribute_refusal("type: dtype, values: [f16], default: a"),
                 "not an earlier dtype attribute");
  CHECK_CONTAINS(attribute_refusal("type: int, values: [x]"), "takes no \"values\"");
  CHECK_CONTAINS(attribute_refusal("type: int, min: 2, max: 1"), "max is below min");
  CHECK_CONTAINS(attribute_refusal("type: float, min: 0, default: -1"), "outside min and max");
  CHECK_CONTAINS(attribute_refusal("type: int, default: 1, optional: true"), "has no default");
  CHECK_CONTAINS(attribute_refusal("type: int, at: plan, tensor: {dtype: i32, shape: [N]}"), "at each run");
}

TEST_CASE("mistakes in tensors, weights and names") {
  CHECK_CONTAINS(tensor_refusal("dtype: f16"), "needs the key \"shape\"");
  CHECK_CONTAINS(tensor_refusal("dtype: N, shape: []"), "not a dtype attribute");
  CHECK_CONTAINS(tensor_refusal("dtype: f16, shape: N"), "a shape is a list");
  CHECK_CONTAINS(tensor_refusal("dtype: f16, shape: [1, 1, 1, 1, 1, 1, 1, 1, 1]"), "at most 8 axes");
  CHECK_CONTAINS(tensor_refusal("dtype: f16, shape: [N], forms: [{shape: [N]}]"), "not both");
  CHECK_CONTAINS(tensor_refusal("dtype: f16, shape: [N], may_alias: [t]"), "belongs on the output");
  CHECK_CONTAINS(tensor_refusal("dtype: f16, shape: [N], access: out, may_alias: [N]"),
                 "\"N\" is not a tensor");
  CHECK_CONTAINS(operation_refusal("weights: {w: {format: q4_0, shape: [N, N]}}"), "not a format attribute");
  CHECK_CONTAINS(operation_refusal("attributes: {f: {type: format}}, weights: {w: {format: f, shape: [N]}}"),
                 "weights are [rows, columns]");
  CHECK_CONTAINS(operation_refusal("tensors: {N: {}}"), "\"N\" is declared twice");
  CHECK_CONTAINS(operation_refusal("tensors: {a-b: {}}"), "not an identifier");

  const auto many = [](int count, const char* type) {
    Names entries;
    for (int i = 0; i < count; ++i) entries.push_back(cat("a", i, ": {type: ", type, "}"));
    return operation_refusal("attributes: {" + join(entries) + "}");
  };
  CHECK(many(47, "int") == "accepted");
  CHECK_CONTAINS(many(48, "int"), "at most 48 names");
  CHECK_CONTAINS(many(20, "format"), "too many formats");
}

TEST_CASE("a damaged manifest is read or refused, and nothing else") {
  const std::string original = qc::test::read_file(QUIXICORE_SOURCE_DIR "/manifests/weights.yaml");
  REQUIRE(refusal(original) == "accepted");
  std::mt19937 random(4);
  int refused = 0;
  for (int round = 0; round < 400; ++round) {
    std::string damaged = original;
    const size_t at = random() % damaged.size();
    const size_t length = random() % 20 + 1;
    if (round % 4 == 0) damaged.resize(at);
    if (round % 4 == 1) damaged.erase(at, length);
    if (round % 4 == 2) damaged.insert(at, original, random() % original.size(), length);
    if (round % 4 == 3) damaged[at] = static_cast<char>(random());
    refused += refusal(damaged) == "accepted" ? 0 : 1;
  }
  CHECK(refused > 200);
}
