#include <cmath>

#include "samples.hpp"

namespace qc::test {
namespace {

using Json = nlohmann::json;
using Shape = std::vector<int64_t>;

Shape shape_of(const qc_entry& entry) { return {entry.shape, entry.shape + entry.rank}; }

TEST_CASE("entries come in the file's order, with their shapes and formats") {
  const Checkpoint model = opened(GgufWriter()
                                      .tensor("z", {3, 2, 64}, kTypeQ8_0, blocks("q8_0", {2, 64, 3}, 1))
                                      .tensor("a", {5}, kTypeF16, std::string(10, 0))
                                      .bytes());
  REQUIRE(model.entries().size() == 2);
  const qc_entry& packed = *model.entries()[0];
  CHECK(packed.struct_size == QC_ENTRY_SIZE);
  CHECK(std::string(packed.name) + packed.origin + packed.format == "zQ8_0q8_0");
  CHECK(shape_of(packed) == Shape{3, 2, 64});
  CHECK(Shape{packed.experts, packed.rows, packed.cols, packed.dtype, packed.flags} == Shape{3, 2, 64, 0, 0});
  const qc_entry& dense = *model.entries()[1];
  CHECK(dense.format == nullptr);
  CHECK(Shape{dense.experts, dense.rows, dense.cols, dense.dtype, dense.rank} == Shape{1, 1, 5, QC_F16, 1});
  CHECK(model.find("a") == &dense);
  CHECK(model.find("b") == nullptr);
}

TEST_CASE("an imported layer is one entry, and the config loses its quantization settings") {
  const Checkpoint model = Gptq().open();
  REQUIRE(model.entries().size() == 1);
  const qc_entry& entry = *model.find("layer.weight");
  CHECK(std::string(entry.origin) + " " + entry.format == "gptq q8_0");
  CHECK(entry.flags == QC_ENTRY_PERMUTED);
  CHECK(Json::parse(model.settings(QC_MODEL_CONFIG)) == Json{{"model_type", "sample"}});
  CHECK(model.settings(QC_GENERATION_CONFIG) == "null");
  const std::vector<std::string> files = model.files();
  REQUIRE(files.size() == 2);
  CHECK(files[0].ends_with("/model.safetensors"));
  CHECK(files[1].ends_with("/config.json"));
  CHECK(nvfp4_sample().find("layer.weight")->plane_count == 1);
}

TEST_CASE("several paths open as the shards of one checkpoint") {
  const ScratchFolder folder;
  for (const char* name : {"a", "b"})
    write_file(folder / name, SafetensorsWriter().tensor(name, "U8", "[1]", "x").bytes());
  const Checkpoint model(registry(), {folder / "a", folder / "b"});
  CHECK(model.entries().size() == 2);
  CHECK(model.files() == std::vector<std::string>{folder / "a", folder / "b"});
}

TEST_CASE("metadata keeps every value, even those that JSON cannot hold") {
  GgufWriter file;
  const std::string odd("\xff\0b", 3);
  file.key("small", kI8, file.number<int8_t>(-3))
      .key("count", kU32, file.number<uint32_t>(7))
      .key("huge", kU64, file.number(UINT64_MAX))
      .key("flag", kBool, file.number(true))
      .key("score", kF32, file.number(-INFINITY))
      .key("nested", kArray, file.array(kArray, 1, file.array(kString, 2, file.text("a") + file.text(odd))));
  const Checkpoint model = opened(file.bytes());
  const auto integer = [&](const char* key) {
    return std::pair<int, int64_t>(model.metadata(key)->kind, model.metadata(key)->as.integer);
  };
  CHECK(integer("small") == std::pair<int, int64_t>(QC_VALUE_INT, -3));
  CHECK(integer("count") == std::pair<int, int64_t>(QC_VALUE_INT, 7));
  CHECK(integer("flag") == std::pair<int, int64_t>(QC_VALUE_BOOL, 1));
  CHECK(model.metadata("huge")->kind == QC_VALUE_UINT);
  CHECK(model.metadata("huge")->as.large == UINT64_MAX);
  CHECK(model.metadata("score")->as.real == -INFINITY);
  CHECK(std::string(qc::text_of(items_of(items_of(*model.metadata("nested"))[0])[1])) == odd);
  CHECK(model.metadata("absent") == nullptr);

  const std::span all = items_of(*model.metadata());
  REQUIRE(all.size() == 6);
  CHECK(std::string(qc::text_of(items_of(all[1])[0])) == "count");
  CHECK(items_of(all[1])[1].as.integer == 7);
}

TEST_CASE("the architecture has its defaults filled in") {
  GgufWriter file;
  file.key("general.architecture", kString, file.text("qwen3"))
      .key("qwen3.attention.layer_norm_rms_epsilon", kF32, file.number(0.5F))
      .key("tokenizer.ggml.eos_token_id", kU32, file.number(2U))
      .tensor("token_embd.weight", {3, 8}, kTypeF16, std::string(48, 0));
  for (const auto& [key, value] : {std::pair{"block_count", 1},
                                   {"context_length", 9},
                                   {"embedding_length", 8},
                                   {"attention.head_count", 2}})
    file.key(std::string("qwen3.") + key, kU32, file.number(value));
  const Checkpoint model = opened(file.bytes());
  Json described = Json::parse(model.settings(QC_ARCHITECTURE));
  CHECK(described["name"] == "qwen3");
  CHECK(described["settings"]["vocab_size"] == 3);
  CHECK(described["settings"]["attention.key_length"] == 4);
  CHECK(described["traits"] == Json::array({"generate", "head_norms"}));
  CHECK(described["rope"]["divisors"] == Json{1.0, 1.0});
  CHECK(model.settings(QC_GENERATION_CONFIG) == R"({"eos_token_id":2})");
}

}  // namespace
}  // namespace qc::test
