#include "helpers.hpp"

namespace qc::test {

GgufWriter sample_gguf(bool big_endian, uint32_t version) {
  GgufWriter file{big_endian, version};
  file.key("u8", kU8, file.number<uint8_t>(200))
      .key("i8", kI8, file.number<int8_t>(-100))
      .key("u16", kU16, file.number<uint16_t>(60000))
      .key("i16", kI16, file.number<int16_t>(-30000))
      .key("u32", kU32, file.number<uint32_t>(4000000000))
      .key("i32", kI32, file.number<int32_t>(-2000000000))
      .key("u64", kU64, file.number(UINT64_MAX - 1))
      .key("i64", kI64, file.number(INT64_MIN + 1))
      .key("f32", kF32, file.number(1.5F))
      .key("f64", kF64, file.number(-0.1))
      .key("bool", kBool, "\x01")
      .key("string", kString, file.text("caf\xC3\xA9"))
      .key("flags", kArray, file.array(kBool, 2, std::string("\x01\x00", 2)))
      .key("words", kArray, file.array(kString, 3, file.text("a") + file.text("") + file.text("bc")))
      .key("nested", kArray,
           file.array(kArray, 2, file.array(kU8, 0) + file.array(kI16, 1, file.number<int16_t>(-2))));
  file.tensor("vector", {2}, kTypeF32, file.number(1.0F) + file.number(2.0F));
  return file.tensor("experts", {2, 3, 64}, kTypeQ4_0, std::string(216, 'q'));
}

namespace {

template <class T>
T value_of(const checkpoint::Header& header, const char* key) {
  REQUIRE(header.find(key) != nullptr);
  return std::get<T>(header.find(key)->value);
}

std::vector<checkpoint::Value> elements_of(const checkpoint::Array& array) {
  std::vector<checkpoint::Value> elements;
  array.for_each([&](const checkpoint::Value& element) { elements.push_back(element); });
  return elements;
}

void check_sample_metadata(const checkpoint::Header& header) {
  CHECK(value_of<uint64_t>(header, "u8") == 200);
  CHECK(value_of<int64_t>(header, "i8") == -100);
  CHECK(value_of<uint64_t>(header, "u16") == 60000);
  CHECK(value_of<int64_t>(header, "i16") == -30000);
  CHECK(value_of<uint64_t>(header, "u32") == 4000000000);
  CHECK(value_of<int64_t>(header, "i32") == -2000000000);
  CHECK(value_of<uint64_t>(header, "u64") == UINT64_MAX - 1);
  CHECK(value_of<int64_t>(header, "i64") == INT64_MIN + 1);
  CHECK(value_of<float>(header, "f32") == 1.5F);
  CHECK(value_of<double>(header, "f64") == -0.1);
  CHECK(value_of<bool>(header, "bool"));
  CHECK(std::string(value_of<std::string_view>(header, "string")) == "caf\xC3\xA9");
  const auto words = elements_of(value_of<checkpoint::Array>(header, "words"));
  CHECK(words.size() == 3);
  CHECK(std::string(std::get<std::string_view>(words.at(2))) == "bc");
  const auto nested = elements_of(value_of<checkpoint::Array>(header, "nested"));
  CHECK(std::get<int64_t>(elements_of(std::get<checkpoint::Array>(nested.at(1))).at(0)) == -2);
}

GgufWriter gguf_part(uint16_t part, int32_t total = 2) {
  GgufWriter file;
  file.split(part, 3, total);
  if (part == 0) return file.key("general.name", kString, file.text("split"));
  return file.tensor("t" + std::to_string(part), {1}, kTypeF32,
                     std::string(4, static_cast<char>('0' + part)));
}

std::string part_name(int part) { return "m-0000" + std::to_string(part + 1) + "-of-00003.gguf"; }

}  // namespace

TEST_CASE("GGUF v2, v3 and big-endian files read the same") {
  for (const GgufWriter& file : {sample_gguf(false, 2), sample_gguf(false, 3), sample_gguf(true, 3)}) {
    const std::string bytes = file.bytes();
    const checkpoint::Header header = checkpoint::parse_gguf(source_of(bytes));
    CHECK(header.version == file.version);
    CHECK(header.tensors.at(0).big_endian == file.big_endian);
    check_sample_metadata(header);
    CHECK(header.tensors.at(1).shape == Shape{2, 3, 64});
    CHECK(std::string(header.tensors.at(1).type->name) == "Q4_0");
    CHECK(text_of(&header.tensors.at(1)) == std::string(216, 'q'));
  }
}

TEST_CASE("general.alignment moves the data") {
  for (const uint32_t alignment : {1, 24, 64, 4096}) {
    GgufWriter file{.alignment = alignment};
    file.key("general.alignment", kU32, file.number(alignment))
        .tensor("a", {1}, kTypeF32, "aaaa")
        .tensor("b", {1}, kTypeF32, "bbbb");
    CHECK(text_of(&checkpoint::parse_gguf(source_of(file.bytes())).tensors.at(1)) == "bbbb");
  }
}

TEST_CASE("byte swapping turns whole elements and only the scales of blocks") {
  const auto swapped = [](uint32_t type, std::string bytes) {
    return swap_byte_order(*checkpoint::gguf_type(type), std::as_writable_bytes(std::span(bytes)))
               ? bytes
               : "undefined";
  };
  CHECK(swapped(kTypeF32, "abcdefgh") == "dcbahgfe");
  CHECK(swapped(kTypeQ4_0, "ab0123456789ABCDEFcd0123456789ABCDEF") == "ba0123456789ABCDEFdc0123456789ABCDEF");
  CHECK(swapped(kTypeQ4_K, "abcdef" + std::string(138, '.')) == "badcef" + std::string(138, '.'));
  CHECK(swapped(kTypeQ6_K, std::string(206, '.') + "abcd") == std::string(206, '.') + "abdc");
  CHECK(swapped(kTypeQ8_K, std::string(292, '.')) == "undefined");
}

TEST_CASE("a lying GGUF header is refused with its offset and cause") {
  const GgufWriter w;
  const auto with_key = [](uint32_t type, const std::string& value) {
    return gguf_refusal(GgufWriter().key("k", type, value));
  };
  CHECK_CONTAINS(gguf_refusal({.version = 1}), "sample: offset 4: GGUF version 1 is not supported");
  CHECK_CONTAINS(gguf_refusal({.tensor_count = UINT64_MAX}),
                 "offset 8: the tensor count is 18446744073709551615");
  CHECK_CONTAINS(gguf_refusal({.key_count = uint64_t{1} << 60}), "offset 16: the key count is");
  CHECK_CONTAINS(gguf_refusal({.key_count = 1000}), "offset 24: no room for the keys");
  CHECK_CONTAINS(with_key(13, "x"), "offset 33: key \"k\": unknown value type 13");
  CHECK_CONTAINS(with_key(kBool, "\x02"), "offset 37: key \"k\": a bool is 0 or 1, not 2");
  CHECK_CONTAINS(with_key(kArray, w.array(kBool, 3, "\x01\x07\x01")),
                 "offset 50: key \"k\": a bool is 0 or 1, not 7");
  CHECK_CONTAINS(with_key(kString, w.number(UINT64_MAX)), "no room for a string");
  CHECK_CONTAINS(with_key(kArray, w.array(kU64, uint64_t{1} << 61)), "no room for an array's elements");
  CHECK_CONTAINS(gguf_refusal(GgufWriter().key("", kU32, "1234")), "a key is empty");
  CHECK_CONTAINS(gguf_refusal(sample_gguf().key("u8", kU8, "1")), "key \"u8\" is repeated");
  for (const uint32_t alignment : {0, 12}) {
    CHECK_CONTAINS(gguf_refusal(GgufWriter().key("general.alignment", kU32, w.number(alignment))),
                   "a power of two");
  }
  CHECK_CONTAINS(gguf_refusal(GgufWriter().key("general.alignment", kF32, w.number(32.0F))),
                 "not an unsigned integer");
}

TEST_CASE("a lying GGUF tensor record is refused") {
  const auto with = [](const std::vector<uint64_t>& shape, uint32_t type, uint64_t offset) {
    return gguf_refusal(sample_gguf().record("bad", shape, type, offset));
  };
  constexpr uint64_t kHuge = uint64_t{1} << 32;
  CHECK_CONTAINS(with({1, 1, 1, 1, 1}, kTypeF32, 0), "tensor \"bad\": the rank is 5");
  CHECK_CONTAINS(with({1}, 4, 0), "tensor type 4 is unknown or retired");
  CHECK_CONTAINS(with({32, 48}, kTypeQ4_0, 0), "rows of 48, not a multiple of Q4_0's block length 32");
  CHECK_CONTAINS(with({UINT64_MAX}, kTypeF32, 0), "a dimension is 18446744073709551615");
  CHECK_CONTAINS(with({kHuge, kHuge}, kTypeF32, 0), "below 2^63");
  CHECK_CONTAINS(with({kHuge << 30}, kTypeF32, 0), "below 2^63");
  CHECK_CONTAINS(with({1}, kTypeF32, 12), "not a multiple of the alignment 32");
  CHECK_CONTAINS(with({16}, kTypeF32, UINT64_MAX - 31), "needs 64 bytes at data offset");
  CHECK_CONTAINS(with({1}, kTypeF32, 64), "overlaps \"experts\"");
  CHECK_CONTAINS(gguf_refusal(sample_gguf().tensor("vector", {1}, kTypeF32, "1234")),
                 "tensor \"vector\" is repeated");
}

TEST_CASE("names in messages cannot drive the terminal") {
  CHECK_CONTAINS(gguf_refusal(GgufWriter().record("\x1b[2J\xff\xC2\x9B\xC3\xA9", {1}, 99, 0)),
                 "\"\\x1b[2J\\xff\\xc2\\x9b\xC3\xA9\"");
}

TEST_CASE("a split GGUF") {
  const ScratchFolder folder;
  for (uint16_t part = 0; part < 3; ++part) write_file(folder / part_name(part), gguf_part(part).bytes());
  const auto first = folder / part_name(0);

  SUBCASE("opens from any part and from its folder") {
    for (const auto& path : {first, folder / part_name(1), folder / part_name(2), folder.path()}) {
      const Checkpoint model(path);
      CHECK(model.files().size() == 3);
      CHECK(model.metadata().size() == 4);
      CHECK(model.find_value("general.name") != nullptr);
      CHECK(text_of(model.find_tensor("t1")) + text_of(model.find_tensor("t2")) == "11112222");
    }
  }
  SUBCASE("names a missing part") {
    remove(folder / part_name(2));
    CHECK_CONTAINS(open_refusal(first), part_name(2) + ": cannot open");
  }
  SUBCASE("refuses a part in the wrong place") {
    write_file(folder / part_name(2), gguf_part(1).bytes());
    CHECK_CONTAINS(open_refusal(first), part_name(2) + ": offset 24: split.no is 1");
  }
  SUBCASE("refuses a wrong total") {
    for (uint16_t part = 0; part < 3; ++part)
      write_file(folder / part_name(part), gguf_part(part, 5).bytes());
    CHECK_CONTAINS(open_refusal(first), "split.tensors.count is 5, but the parts hold 2");
  }
  SUBCASE("refuses a tensor in two parts") {
    write_file(folder / part_name(2),
               GgufWriter().split(2, 3, 2).tensor("t1", {1}, kTypeF32, "1111").bytes());
    CHECK_CONTAINS(open_refusal(first), "tensor \"t1\" is also in");
  }
  SUBCASE("explains a renamed part") {
    rename(first, folder / "model.gguf");
    CHECK_CONTAINS(open_refusal(folder / "model.gguf"), "does not end like -00001-of-00003.gguf");
  }
  SUBCASE("is one file once merged") {
    write_file(folder / "merged.gguf", sample_gguf().split(0, 0, 2).bytes());
    CHECK(Checkpoint(folder / "merged.gguf").tensors().size() == 2);
    CHECK_CONTAINS(open_refusal(folder.path()), "holds 2 GGUF models");
  }
}

}  // namespace qc::test
