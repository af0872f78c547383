// pack, unpack and matmul: operations on raw little-endian, row-major files.
#include <cmath>
#include <iostream>

#include "checkpoint/mapped_file.hpp"
#include "cli/device.hpp"
#include "cli/matrix.hpp"
#include "cli/output_files.hpp"
#include "cli/plane_files.hpp"
#include "cli/progress.hpp"
#include "cli/table.hpp"

namespace qc::cli {
namespace {

using checkpoint::MappedFile;

// What the three commands start from.
struct RawJob {
  RawJob(const Arguments& given, const char* operation)
      : arguments(given),
        cols(given.count("cols", 1)),
        format(catalog.get(QC_FORMAT, given.required("format"))),
        format_name(field(format, "name")),
        planes(plane_files(format, given)),
        placement(choose_device(catalog, given, format, operation)) {
    if (const std::string misfit = explain_misfit(catalog, format, 0, cols); !misfit.empty())
      throw Failure("--cols: " + misfit);
  }

  [[nodiscard]] std::vector<std::string> with_plane_paths(std::vector<std::string> paths) const {
    for (const PlaneFile& plane : planes) paths.push_back(plane.path);
    return paths;
  }

  const Arguments& arguments;
  Catalog catalog;
  const Registry& registry = catalog.registry();
  int64_t cols;
  Json format;
  std::string format_name;
  std::vector<PlaneFile> planes;
  Placement placement;
};

// How many times `pieces` of `piece_bytes` each go into the file. `unit` names one such run.
int64_t count_units(const MappedFile& file, int64_t pieces, int64_t piece_bytes, const std::string& unit) {
  const auto size = static_cast<int64_t>(file.bytes().size());
  int64_t unit_bytes = 0;
  if (__builtin_mul_overflow(pieces, piece_bytes, &unit_bytes))
    throw Failure(unit + " is larger than any file");
  if (size % unit_bytes == 0) return size / unit_bytes;
  throw Failure(file.path() + " has " + counted(size, "byte") + ", but " + unit + " takes " +
                std::to_string(unit_bytes) + ": that makes " + std::to_string(size / unit_bytes) +
                " of them, with " + counted(size % unit_bytes, "byte") + " left over");
}

Tensor dense_matrix(const MappedFile& file, int64_t cols) {
  const int64_t rows =
      count_units(file, cols, sizeof(float), "a row of " + std::to_string(cols) + " f32 values");
  return {file.bytes().data(), QC_F32, {rows, cols}};
}

// A mapped input serves the CPU as it is, and is copied to a GPU.
class Input {
 public:
  Input(const RawJob& job, const Tensor& mapped) : view_(mapped) {
    if (job.placement.device.type == QC_CPU) return;
    copy_ = host::upload(job.registry, mapped, job.placement.device);
    view_ = copy_.view();
  }
  [[nodiscard]] const Tensor& view() const { return view_; }

 private:
  Tensor view_;
  host::OwnedTensor copy_;
};

host::OwnedWeights read_weights(const RawJob& job, const std::string& path) {
  const MappedFile file(path);
  const int64_t block_rows = format_number(job.format, "block_rows");
  const std::string unit = std::string(block_rows == 1 ? "a row of " : "a row of blocks for ") +
                           std::to_string(job.cols) + " columns in " + job.format_name;
  const int64_t rows = block_rows * count_units(file, job.cols / format_number(job.format, "block_length"),
                                                format_number(job.format, "block_bytes"), unit);
  host::OwnedWeights weights(job.registry, job.format_name, {rows, job.cols}, job.placement.device);
  weights.buffer().write(file.bytes().data(), file.bytes().size());
  weights.set_planes(read_planes(job.registry, weights.view(), job.planes));
  return weights;
}

host::OwnedTensor read_importance(const RawJob& job, const std::string& path) {
  const MappedFile file(path);
  const auto wanted = static_cast<uint64_t>(job.cols) * sizeof(float);
  if (file.bytes().size() != wanted) {
    throw Failure(path + " has " + counted(file.bytes().size(), "byte") + ", but the importance of " +
                  std::to_string(job.cols) + " columns takes " + std::to_string(wanted) + ", one f32 each");
  }
  const Tensor importance(file.bytes().data(), QC_F32, {job.cols});
  const auto values = floats_of(importance);
  const auto bad = std::find_if(values.begin(), values.end(),
                                [](float value) { return !std::isfinite(value) || value < 0; });
  if (bad != values.end()) {
    throw Failure(path + ": the importance of column " + std::to_string(bad - values.begin()) +
                  " (counting from 0) is " + scientific(*bad) + "; it must be finite and not negative");
  }
  return host::upload(job.registry, importance, job.placement.device);
}

void write_buffer(OutputFiles& outputs, size_t index, const Buffer& buffer) {
  constexpr uint64_t kChunkBytes = uint64_t{16} << 20;
  std::string chunk;
  for (uint64_t done = 0; done < buffer.bytes(); done += chunk.size()) {
    chunk.resize(std::min(kChunkBytes, buffer.bytes() - done));
    buffer.read(chunk.data(), chunk.size(), done);
    outputs.append(index, chunk);
  }
}

// The sentence goes to standard error, because the output file may be standard output.
int report_written(const RawJob& job, const std::string& type, int64_t rows, int64_t cols, uint64_t bytes) {
  const std::string& path = job.arguments.operands().back();
  if (job.arguments.has("json")) {
    Json result{{"output", path}, {"format", job.format_name}, {"type", type}, {"rows", rows}, {"cols", cols},
                {"bytes", bytes}};
    job.placement.describe(result);
    print_json(result);
  } else {
    std::cerr << "Wrote " << path << ": " << rows << " x " << cols << " " << type << ", " << size_text(bytes)
              << ", on " << job.placement.text() << '\n';
  }
  return kSuccess;
}

host::OwnedWeights pack_matrix(const RawJob& job, OutputFiles& outputs) {
  const MappedFile file(job.arguments.operands()[0]);
  const Tensor dense = dense_matrix(file, job.cols);
  if (const std::string misfit = block_misfit(job.format, dense.shape[0], job.cols); !misfit.empty()) {
    throw Failure(file.path() + ": " + misfit);
  }
  Progress progress;
  progress.step("checking " + file.path());
  if (const std::string bad = find_non_finite(floats_of(dense), job.cols); !bad.empty()) {
    throw Failure(file.path() + ": " + bad + "; only finite values can be packed");
  }
  progress.step("packing " + file.path());
  const Input input(job, dense);
  host::OwnedWeights weights(job.registry, job.format_name, {dense.shape[0], job.cols}, job.placement.device);
  weights.set_planes(allocate_planes(job.registry, weights.view(), job.planes));
  std::vector<Arg> args{{"dense", input.view()}, {"w", weights.view()}};
  if (job.arguments.has("search")) args.emplace_back("search", true);
  host::OwnedTensor importance;
  if (const auto path = job.arguments.text("importance")) {
    importance = read_importance(job, *path);
    args.emplace_back("importance", importance.view());
  }
  job.registry.call("quantize", args);

  progress.step("writing");
  size_t index = 0;
  write_buffer(outputs, index++, weights.buffer());
  for (const host::Plane& plane : weights.planes()) write_buffer(outputs, index++, plane.tensor.buffer());
  outputs.commit();
  return weights;
}

int pack_file(const Arguments& arguments) {
  const RawJob job(arguments, "quantize");
  std::vector<std::string> inputs = arguments.all("importance");
  inputs.push_back(arguments.operands()[0]);
  OutputFiles outputs(job.with_plane_paths({arguments.operands()[1]}), inputs);
  const host::OwnedWeights weights = pack_matrix(job, outputs);
  return report_written(job, job.format_name, weights.view().rows, job.cols, weights.buffer().bytes());
}

// For the commands that read weights and write one f32 matrix, to their last operand.
int write_dense(const RawJob& job, const char* doing,
                host::OwnedTensor (*compute)(const RawJob&, const Weights&)) {
  const auto& operands = job.arguments.operands();
  OutputFiles output({operands.back()}, job.with_plane_paths({operands.begin(), operands.end() - 1}));
  host::OwnedTensor result;
  {
    Progress progress;
    progress.step(doing);
    result = compute(job, read_weights(job, operands[0]).view());
    progress.step("writing");
    write_buffer(output, 0, result.buffer());
    output.commit();
  }
  return report_written(job, "f32", result.view().shape[0], result.view().shape[1], result.buffer().bytes());
}

int unpack_file(const Arguments& arguments) {
  return write_dense(
      RawJob(arguments, "dequantize"), "unpacking",
      [](const RawJob& job, const Weights& weights) { return host::dequantize(job.registry, weights); });
}

// Canonical weights with f32 activations never pass through a narrower type, on either device.
host::OwnedTensor multiply_exactly(const RawJob& job, const Weights& weights) {
  const MappedFile file(job.arguments.operands()[1]);
  const Input x(job, dense_matrix(file, job.cols));
  host::OwnedTensor y(job.registry, QC_F32, {x.view().shape[0], weights.rows}, job.placement.device);
  job.registry.call("qgemm", {{"w", weights}, {"x", x.view()}, {"y", y.view()}});
  return y;
}

int multiply_files(const Arguments& arguments) {
  return write_dense(RawJob(arguments, "qgemm"), "multiplying", multiply_exactly);
}

constexpr Option kFormatOption{"format", "F", "The weights' format"};
constexpr Option kColsOption{"cols", "K", "Columns of the weights; the rows follow from the file's size",
                             'k'};
constexpr Option kScalesOption{"scales", "[PLANE=]FILE", "The file of a plane, for formats that have planes",
                               0, true};

}  // namespace

Command pack_command() {
  return {
      .name = "pack",
      .summary = "Encode a raw f32 matrix as a format's canonical bytes",
      .usage = "--format F --cols K IN.f32 OUT.bin [OPTIONS]",
      .operands = {"IN.f32", "OUT.bin"},
      .options = {kFormatOption,
                  kColsOption,
                  {"importance", "FILE.f32", "K weights: how much each column's error matters"},
                  {"search", nullptr, "Look for the least error, even where the format has standard bytes"},
                  kScalesOption,
                  kDeviceOption,
                  kJsonOption},
      .examples = {"quixi pack --format q4_0 --cols 4096 w.f32 w.bin",
                   "quixi pack --format q4_K --cols 4096 w.f32 w.bin --importance columns.f32"},
      .run = pack_file};
}

Command unpack_command() {
  return {.name = "unpack",
          .summary = "Decode a format's canonical bytes to a raw f32 matrix",
          .usage = "--format F --cols K IN.bin OUT.f32 [OPTIONS]",
          .operands = {"IN.bin", "OUT.f32"},
          .options = {kFormatOption, kColsOption, kScalesOption, kDeviceOption, kJsonOption},
          .examples = {"quixi unpack --format q4_0 --cols 4096 w.bin w.f32"},
          .run = unpack_file};
}

Command matmul_command() {
  return {.name = "matmul",
          .summary = "Multiply raw files in f32: Y[M,N] = X[M,K] * transpose(W[N,K])",
          .usage = "--format F --cols K W.bin X.f32 Y.f32 [OPTIONS]",
          .operands = {"W.bin", "X.f32", "Y.f32"},
          .options = {kFormatOption, kColsOption, kScalesOption, kDeviceOption, kJsonOption},
          .examples = {"quixi matmul --format q4_0 --cols 4096 w.bin x.f32 y.f32"},
          .run = multiply_files};
}

}  // namespace qc::cli
