#include <sys/stat.h>

#include "helpers.hpp"

namespace qc::test {

SafetensorsWriter sample_safetensors() {
  return SafetensorsWriter()
      .tensor("byte", "U8", "[]", "b")
      .entry("__metadata__", R"({"format": "pt", "line": "a\nb"})")
      .tensor("caf\\u00e9", "BF16", "[2, 3]", "0123456789ab")
      .tensor("empty", "F32", "[0, 7]", "")
      .tensor("six", "F6_E2M3", "[2, 2]", "666");
}

namespace {

std::string header_refusal(const std::string& header, const std::string& data = "") {
  return refusal([&] { checkpoint::parse_safetensors(source_of(safetensors_file(header, data))); });
}

std::string shard_with(const std::string& tensor) {
  return SafetensorsWriter()
      .entry("__metadata__", R"({"format":"pt"})")
      .tensor(tensor, "U8", "[1]", tensor)
      .bytes();
}

}  // namespace

TEST_CASE("safetensors data starts right after a header of any length") {
  const ScratchFolder folder;
  const SafetensorsWriter sample = sample_safetensors();
  // Some of these lengths start with the byte '{', as an index file does.
  for (size_t padding = 0; padding < 256; ++padding) {
    write_file(folder / "named.gguf",
               safetensors_file("{" + sample.entries + "}" + std::string(padding, ' '), sample.data));
    const Checkpoint model(folder / "named.gguf");
    REQUIRE(model.container() == checkpoint::Container::safetensors);
    CHECK(text_of(model.find_tensor("caf\xC3\xA9")) == "0123456789ab");
    CHECK(model.find_tensor("byte")->shape.empty());
    CHECK(model.find_tensor("empty")->shape == Shape{0, 7});
    CHECK(std::string(std::get<std::string_view>(*model.find_value("line"))) == "a\nb");
  }
}

TEST_CASE("safetensors entries may come in any order, with unknown fields") {
  CHECK(header_refusal("{}") == "accepted");
  CHECK(header_refusal(
            R"({"b":{"data_offsets":[1,2],"x":{"shape":[[-1]]},"shape":[1],"dtype":"U8"},"__metadata__":null,
                           "a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})",
            "ab") == "accepted");
}

TEST_CASE("a lying safetensors header is refused with its offset and cause") {
  const auto with = [](const std::string& dtype, const std::string& shape, const std::string& offsets) {
    return header_refusal(
        R"({"t":{"dtype":)" + dtype + R"(,"shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}",
        "1234");
  };
  CHECK(with("\"F32\"", "[1]", "[0,4]") == "accepted");
  CHECK_CONTAINS(with("\"F31\"", "[1]", "[0,4]"),
                 "sample: offset 14: tensor \"t\" has the unknown dtype \"F31\"");
  CHECK_CONTAINS(with("32", "[1]", "[0,4]"), "needs a string");
  CHECK_CONTAINS(with("\"F32\"", "[2]", "[0,4]"), "offset 9: tensor \"t\" is F32 [2], which takes 8 bytes");
  CHECK_CONTAINS(with("\"F32\"", "[2]", "[0,8]"), "the file holds 4 bytes of data");
  CHECK_CONTAINS(with("\"F16\"", "[1]", "[0,2]"), "2 trailing bytes");
  CHECK_CONTAINS(with("\"F16\"", "[1]", "[2,4]"), "leaving a gap");
  CHECK_CONTAINS(with("\"F4\"", "[7]", "[0,4]"), "not a whole number of bytes");
  CHECK_CONTAINS(with("\"F32\"", "[4294967296,4294967296]", "[0,0]"), "below 2^63");
  CHECK_CONTAINS(with("\"F32\"", "[1,1,1,1,1,1,1,1,1]", "[0,4]"), "limit of 8 numbers");
  CHECK_CONTAINS(with("\"F32\"", "1", "[0,4]"), "needs a list");
  for (const char* shape :
       {"[-1]", "[1.0]", "[\"1\"]", "[[1]]", "[null]", "[18446744073709551615]", "[1e99]"}) {
    CHECK_CONTAINS(with("\"F32\"", shape, "[0,4]"), "needs integers");
  }
  for (const char* offsets : {"[4,0]", "[4]", "[]"})
    CHECK_CONTAINS(with("\"F32\"", "[1]", offsets), "not a begin and an end");

  const std::string byte = R"({"dtype":"U8","shape":[1],"data_offsets":[0,1]})";
  CHECK_CONTAINS(header_refusal("{\"a\":" + byte + ",\"b\":" + byte + "}", "x"), "overlaps \"a\"");
  CHECK_CONTAINS(header_refusal("{\"a\":" + byte + ",\"a\":" + byte + "}", "x"), "tensor \"a\" is repeated");
  CHECK_CONTAINS(header_refusal(R"({"a":{"dtype":"U8","shape":[]}})"), "has no \"data_offsets\"");
  CHECK_CONTAINS(header_refusal(R"({"a":{"dtype":"U8","dtype":"I8"}})"), "repeats \"dtype\"");
  CHECK_CONTAINS(header_refusal(R"({"a":[]})"), "\"a\" is not an object");
  CHECK_CONTAINS(header_refusal(R"({"__metadata__":{"n":1}})"), "is not a string");
  CHECK_CONTAINS(header_refusal(R"({"__metadata__":{"n":"1","n":"2"}})"), "key \"n\" is repeated");
  CHECK_CONTAINS(header_refusal("{\"\xff\":{}}"), "offset 10: invalid JSON");
  CHECK_CONTAINS(header_refusal("{}x"), "invalid JSON");
  CHECK_CONTAINS(header_refusal(std::string("{}\0x", 4)), "offset 10: invalid JSON: a zero byte");
  CHECK_CONTAINS(header_refusal("[]"), "must start with '{'");
}

TEST_CASE("sharded safetensors") {
  const ScratchFolder root;
  const auto folder = root / "model";
  const auto index = folder / "model.safetensors.index.json";
  const auto write_index = [&](const std::string& second) {
    write_file(
        index,
        R"({"metadata": {"total_size": 2}, "weight_map": {"a": "m-00001-of-00002.safetensors", "b": ")" +
            second + "\"}}");
  };
  const std::string second = "m-00002-of-00002.safetensors";
  write_file(folder / "m-00001-of-00002.safetensors", shard_with("a"));
  write_file(folder / second, shard_with("b"));
  const auto check_whole = [](const std::filesystem::path& path) {
    const Checkpoint model(path);
    CHECK(model.tensors().size() == 2);
    CHECK(model.metadata().size() == 1);
    CHECK(text_of(model.find_tensor("a")) + text_of(model.find_tensor("b")) == "ab");
  };

  SUBCASE("open by index, and the index decides what a folder holds") {
    write_index(second);
    write_file(folder / "consolidated.safetensors", shard_with("a"));
    check_whole(index);
    check_whole(folder);
  }
  SUBCASE("open by folder with no index") { check_whole(folder); }
  SUBCASE("may be links, as in a model cache") {
    rename(folder / second, root / "blob");
    create_symlink("../blob", folder / second);
    write_index(second);
    check_whole(folder);
  }
  SUBCASE("must be named inside the folder") {
    write_file(root / "outside.safetensors", shard_with("b"));
    for (const std::string& name :
         std::vector<std::string>{"../outside.safetensors", "x/../../outside.safetensors",
                                  root / "outside.safetensors", "..", "", second + "\\u0000"}) {
      write_index(name);
      CHECK_CONTAINS(open_refusal(index), "is not a file inside the index's folder");
    }
  }
  SUBCASE("report a missing shard, with or without an index") {
    remove(folder / second);
    CHECK_CONTAINS(open_refusal(folder), second + "\" is missing");
    write_index(second);
    CHECK_CONTAINS(open_refusal(folder), "index.json: offset 84: needs the shard");
  }
  SUBCASE("must hold what the index says") {
    write_index("m-00001-of-00002.safetensors");
    CHECK_CONTAINS(open_refusal(index), "tensor \"b\" is not in its shard");
  }
  SUBCASE("must not repeat a tensor") {
    write_file(folder / second, shard_with("a"));
    CHECK_CONTAINS(open_refusal(folder), "tensor \"a\" is also in");
  }
}

TEST_CASE("what is no checkpoint is refused for what it is") {
  const ScratchFolder folder;
  const auto with = [&](const std::string& content) {
    write_file(folder / "file", content);
    return open_refusal(folder / "file");
  };
  CHECK_CONTAINS(open_refusal(folder.path()), "holds no .safetensors or .gguf file");
  CHECK_CONTAINS(open_refusal(folder / "absent"), "absent: cannot open: No such file");
  CHECK_CONTAINS(with(""), "the file is empty");
  CHECK_CONTAINS(with("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
  CHECK_CONTAINS(with("PK\x03\x04 and so on"), "zip archive");
  CHECK_CONTAINS(with("<!DOCTYPE html>"), "neither GGUF nor safetensors");
  CHECK_CONTAINS(with(R"({"model_type": "llama"})"), "no weight_map");
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_CONTAINS(open_refusal(folder / "pipe"), "not a regular file");
}

}  // namespace qc::test
