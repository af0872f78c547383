// The parts of the DLPack ABI (https://dmlc.github.io/dlpack, version 1) that the module reads.
#pragma once

#include <cstdint>

namespace qc::python::dlpack {

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr uint64_t kReadOnly = 1;

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13 };
enum TypeCode : uint8_t {
  kInt = 0,
  kUnsigned = 1,
  kFloat = 2,
  kBfloat = 4,
  kBool = 6,
  kE4m3 = 10,
  kE5m2 = 12
};

// An unversioned capsule points to one of these too, at the start of a larger struct.
struct Tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t type_code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;  // null when dense
  uint64_t byte_offset;
};

struct VersionedTensor {
  uint32_t major;
  uint32_t minor;
  void* owner;
  void* deleter;
  uint64_t flags;
  Tensor tensor;
};

// What an array type may offer as __dlpack_c_exchange_api__. It makes no capsule and runs no Python code.
struct Exchange {
  uint32_t major;
  uint32_t minor;
  const Exchange* older;
  void* owning_functions[3];
  int (*view)(void* array, Tensor* tensor);  // may be null
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

}  // namespace qc::python::dlpack
