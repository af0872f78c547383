// Constant tables that are written once and read on both the host and the device.
#pragma once

#include <quixicore/sdk/numbers.hpp>

#include <type_traits>

namespace qc::sdk {

// What a constexpr function returns in order to make a table.
template <class T, int Count>
struct Array {
  T entries[Count];
};

namespace detail {

template <class T, size_t Count>
constexpr Array<T, Count> as_array(const T (&entries)[Count]) {
  Array<T, Count> copy{};
  for (size_t i = 0; i < Count; ++i) copy.entries[i] = entries[i];
  return copy;
}

template <class T, int Count>
constexpr Array<T, Count> as_array(const Array<T, Count>& array) {
  return array;
}

}  // namespace detail

// `Entries` is a constexpr C array or Array, at namespace scope or a static member.
template <const auto& Entries>
struct Constant {
  static constexpr auto array = detail::as_array(Entries);
  static constexpr int count = std::extent_v<decltype(array.entries)>;

  QC_HD static auto at(uint32_t index) {
#ifdef __CUDA_ARCH__
    static constexpr auto on_device = array;
    return on_device.entries[index];
#else
    return array.entries[index];
#endif
  }
};

}  // namespace qc::sdk
