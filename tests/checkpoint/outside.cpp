// Files that other programs wrote.
#include "helpers.hpp"

namespace qc::test {

TEST_SUITE_BEGIN("outside");

TEST_CASE("every outside checkpoint opens") {
  const auto folder = outside_data("files");
  if (!folder) return;
  int opened = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(*folder)) {
    const auto extension = entry.path().extension();
    if (extension != ".gguf" && extension != ".safetensors" && extension != ".json") continue;
    CHECK(open_refusal(entry.path()) == "accepted");
    ++opened;
  }
  CHECK(opened >= 12);
}

TEST_CASE("outside GGUF files hold what their writers put there") {
  const auto folder = outside_data("files");
  if (!folder) return;
  const Checkpoint vocabulary(*folder / "ggml-vocab-llama-spm.gguf");
  CHECK(vocabulary.metadata().size() == 22);
  CHECK(vocabulary.tensors().empty());
  CHECK(std::get<checkpoint::Array>(*vocabulary.find_value("tokenizer.ggml.tokens")).size == 32000);

  const Checkpoint aligned(*folder / "test-le-v3.gguf");
  CHECK(aligned.tensors().at(2).shape == Shape{96});
  CHECK((aligned.tensors().at(0).data.data() - aligned.files()[0].bytes().data()) % 64 == 0);

  const Checkpoint dummy(*folder / "dummy.gguf");
  CHECK(dummy.metadata().size() == 15);
  CHECK(std::get<int64_t>(*dummy.find_value("some.parameter.int32")) == -0x12345679);
  CHECK(dummy.find_tensor("tensor_6")->shape == Shape{3, 5, 4});
  CHECK(text_of(dummy.find_tensor("tensor_0")) == GgufWriter().number(100.0F) + GgufWriter().number(100.0F));
}

TEST_CASE("outside safetensors files hold what their writers put there") {
  const auto folder = outside_data("files");
  if (!folder) return;
  CHECK(Checkpoint(*folder / "embeddings-f16.safetensors").find_tensor("embeddings")->shape ==
        Shape{29528, 2});
  const Checkpoint single(*folder / "model.with_metadata.safetensors");
  CHECK(single.tensors().size() == 36);
  CHECK(single.metadata().size() == 2);

  const Checkpoint sharded(*folder / "sharded");
  CHECK(sharded.files().size() == 6);
  uint64_t bytes = 0;
  for (const auto& tensor : sharded.tensors()) bytes += tensor.data.size();
  CHECK(bytes == 4305);  // The index's total_size.
}

TEST_SUITE_END();

}  // namespace qc::test
