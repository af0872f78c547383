// Lists a checkpoint, loads one of its packed matrices and sums each row: on the GPU if there is one.
#include <quixicore/checkpoint.hpp>

#include <iostream>

int main(int count, char** words) try {
  if (count < 2) {
    std::cerr << "usage: load_weights FILE_OR_FOLDER [MATRIX]\n";
    return 2;
  }
  const qc::Registry registry;
  const qc::Checkpoint model(registry, words[1]);
  if (count == 2) {
    if (const qc_value* name = model.metadata("general.name")) std::cout << qc::text_of(*name) << '\n';
    std::cout << "config: " << model.settings(QC_MODEL_CONFIG) << '\n';
    for (const qc_entry* entry : model.entries()) {
      std::cout << entry->name << ' ' << (entry->format != nullptr ? entry->format : entry->origin);
      for (int axis = 0; axis < entry->rank; ++axis) std::cout << ' ' << entry->shape[axis];
      std::cout << '\n';
    }
    return 0;
  }

  const qc::Device device = registry.default_device();
  const qc::Parameter w = model.load(words[2], device, {.flags = QC_PARAMETER_TAKES_PERM});
  if (w.weights() == nullptr) throw qc::Error(QC_INVALID_ARGUMENT, std::string(words[2]) + " is not packed");
  const int64_t n = w.weights()->rows, k = w.weights()->cols;

  std::vector<float> ones(k, 1), sums(n);
  const qc::Buffer x = registry.allocate(device, k * sizeof(float));
  const qc::Buffer y = registry.allocate(device, n * sizeof(float));
  x.write(ones.data(), x.bytes());
  registry.call("qgemm", {{"x", qc::Tensor(x.data(), QC_F32, {1, k}, device)},
                          {"w", *w.weights()},
                          {"perm", w.perm()},  // null, and so left out, unless the layer is in act-order
                          {"y", qc::Tensor(y.data(), QC_F32, {1, n}, device)}});
  y.read(sums.data(), y.bytes());
  for (const float sum : sums) std::cout << sum << '\n';
} catch (const qc::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
