#include <quixicore/sdk/encode/lattice.hpp>
#include <quixicore/sdk/ggml/iq1_lattice.hpp>

#include <random>

#include "support/support.hpp"

namespace qc::sdk {
namespace {

constexpr float eight_levels[] = {1, 3, 4, 7, 9, 12, 13, 20};
constexpr auto scattered_rows = [] {
  Array<uint32_t, 256> rows{};
  for (uint32_t i = 0; i < 256; ++i) rows.entries[i] = i * 0x9E3779B9U >> 13 & 0x7777U;
  return rows;
}();

using Octets = Lattice<ggml::iq1_levels, ggml::iq1_rows, 8>;
using Quads = Lattice<eight_levels, scattered_rows, 4>;

TEST_CASE_TEMPLATE("the lattice search finds as near a row as trying them all does", Element, Octets, Quads) {
  std::mt19937 random(5);
  const float top = Element::Levels::at(Element::Levels::count - 1);
  std::uniform_real_distribution<float> place(Element::Levels::at(0) - top / 2, 1.5F * top);
  std::uniform_real_distribution<float> weight(0.01F, 1);
  for (int round = 0; round < 500; ++round) {
    float target[Element::width];
    float weights[Element::width];
    for (int i = 0; i < Element::width; ++i) {
      target[i] = place(random);
      weights[i] = weight(random);
    }
    const auto distance = [&](uint32_t row) {
      double sum = 0;
      for (int i = 0; i < Element::width; ++i)
        sum += weights[i] * std::pow(target[i] - Element::value(row, i), 2);
      return sum;
    };
    double least = INFINITY;
    for (int row = 0; row < Element::Rows::count; ++row) least = std::min(least, distance(row));
    REQUIRE(distance(LatticeSearch<Element>::nearest(target, weights)) <= 1.001 * least);
  }
}

}  // namespace
}  // namespace qc::sdk
