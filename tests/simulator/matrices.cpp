// ldmatrix, mma.sync and wgmma, with the register layouts of the PTX manual.
#include <numeric>

#include "instructions.hpp"

namespace qc::sim {
namespace {

using namespace sdk;

// One step of a product is 32 bytes deep, whatever its type.
constexpr int step_bytes = 32;

struct Element {
  enum class Kind { f16, bf16, tf32, e4m3, s8 } kind;
  int bytes;

  static Element of(const Opcode& opcode) {
    if (opcode.has(".bf16")) return {Kind::bf16, 2};
    if (opcode.has(".f16")) return {Kind::f16, 2};
    if (opcode.has(".tf32")) return {Kind::tf32, 4};
    return {opcode.has(".e4m3") ? Kind::e4m3 : Kind::s8, 1};
  }

  [[nodiscard]] int depth() const { return step_bytes / bytes; }

  [[nodiscard]] float value(uint32_t bits) const {
    if (kind == Kind::bf16) return bf16_to_float(bits);
    if (kind == Kind::f16) return f16_to_float(bits);
    if (kind == Kind::tf32) return float_from_bits(bits & ~0x1FFFU);
    return kind == Kind::e4m3 ? E4M3::value(bits & 0xFF) : static_cast<float>(static_cast<int8_t>(bits));
  }
};

using Line = std::array<float, step_bytes>;
using WarpOperands = std::array<const Operands*, 32>;

void across_warp(const Operands& own, const std::function<void(const WarpOperands&)>& together) {
  meet_in_warp(~0U, &own, [&](const Lanes& lanes) {
    WarpOperands all;
    for (int lane = 0; lane < 32; ++lane) {
      if (lanes[lane] == nullptr) fail("a matrix instruction needs the whole warp");
      all[lane] = static_cast<const Operands*>(lanes[lane]);
    }
    together(all);
  });
}

// From the registers at `first`: four for 16 lines, or two for 8.
std::vector<Line> lines_in_registers(const WarpOperands& warp, size_t first, int count, Element element) {
  std::vector<Line> lines(count);
  const int per_word = 4 / element.bytes;
  for (int lane = 0; lane < 32; ++lane) {
    for (int word = 0; word < count / 4; ++word) {
      Line& line = lines[lane / 4 + word % (count / 8) * 8];
      const int column = (word / (count / 8) * 4 + lane % 4) * per_word;
      for (int i = 0; i < per_word; ++i)
        line[column + i] = element.value((*warp[lane])[first + word] >> 8 * element.bytes * i);
    }
  }
  return lines;
}

std::vector<Line> lines_in_shared(uint64_t descriptor, bool transposed, int first, int count,
                                  Element element) {
  const bool is_swizzled = descriptor >> 62 == 1;
  if (!is_swizzled && (descriptor >> 62 != 0 || transposed))
    fail("the simulator knows the 128-byte swizzle, and rows with none");
  const auto field = [&](int shift) { return static_cast<uint32_t>(descriptor >> shift & 0x3FFF) * 16; };
  std::vector<Line> lines(count);
  const int per_piece = 16 / element.bytes;
  // Each piece of 16 bytes runs along the line, or across eight lines when transposed.
  for (int piece = 0; piece < 2 * count; ++piece) {
    const int line = transposed ? piece / 16 * 8 : piece / 2;
    const int k = transposed ? piece % 16 : piece % 2 * per_piece;
    const int n = first + line;
    const uint32_t offset = transposed ? n / 64 * field(16) + k / 8 * field(32) + k % 8 * 128 + n % 64 * 2
                                       : n / 8 * field(32) + n % 8 * 128 + k * element.bytes;
    const uint32_t unswizzled = n / 8 * field(32) + k / per_piece * field(16) + n % 8 * 16;
    const uint8_t* from =
        shared_pointer(is_swizzled ? swizzled(field(0) + offset) : field(0) + unswizzled, 16);
    for (int i = 0; i < per_piece; ++i) {
      const uint32_t bits = element.bytes == 1 ? from[i] : from[2 * i] | from[2 * i + 1] << 8;
      (transposed ? lines[line + i][k] : lines[line][k + i]) = element.value(bits);
    }
  }
  return lines;
}

// A lane's sum e, as bits.
uint32_t accumulate(const std::vector<Line>& a, const std::vector<Line>& b, Element element, int lane, int e,
                    float sign, uint32_t before) {
  const Line& left = a[lane / 4 + e / 2 % 2 * 8];
  const Line& right = b[e / 4 * 8 + lane % 4 * 2 + e % 2];
  float parts[8] = {};
  for (int k = 0; k < element.depth(); k += 8) {
    for (int i = 0; i < 8; ++i) parts[i] += left[k + i] * right[k + i];
  }
  const float sum = sign * std::accumulate(parts, parts + 8, 0.0F);
  return element.kind == Element::Kind::s8 ? before + static_cast<int32_t>(sum)
                                           : float_bits(float_from_bits(before) + sum);
}

void load_matrices(const WarpOperands& warp, bool transposed) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    uint16_t values[8][8];
    for (int row = 0; row < 8; ++row)
      std::memcpy(values[row], shared_pointer((*warp[8 * matrix + row])[4], 16), 16);
    for (int lane = 0; lane < 32; ++lane) {
      const auto value = [&](int column) -> uint32_t {
        return transposed ? values[column][lane / 4] : values[lane / 4][column];
      };
      warp[lane]->set(matrix, value(lane % 4 * 2) | value(lane % 4 * 2 + 1) << 16);
    }
  }
}

void multiply_in_warp(const WarpOperands& warp, Element element) {
  const std::vector<Line> a = lines_in_registers(warp, 4, 16, element);
  const std::vector<Line> b = lines_in_registers(warp, 8, 8, element);
  for (int lane = 0; lane < 32; ++lane) {
    for (int e = 0; e < 4; ++e)
      warp[lane]->set(e, accumulate(a, b, element, lane, e, 1, (*warp[lane])[10 + e]));
  }
}

// The form whose sums are pairs of f16.
void multiply_to_f16(const WarpOperands& warp, Element element) {
  const std::vector<Line> a = lines_in_registers(warp, 2, 16, element);
  const std::vector<Line> b = lines_in_registers(warp, 6, 8, element);
  for (int lane = 0; lane < 32; ++lane) {
    const auto half = [&](int e) -> uint32_t {
      const auto before = static_cast<uint16_t>((*warp[lane])[8 + e / 2] >> e % 2 * 16);
      return float_to_f16(
          float_from_bits(accumulate(a, b, element, lane, e, 1, float_bits(f16_to_float(before)))));
    };
    const uint32_t pairs[2] = {half(0) | half(1) << 16, half(2) | half(3) << 16};
    for (int i = 0; i < 2; ++i) warp[lane]->set(i, pairs[i]);
  }
}

// The arguments are: sums, a, b, keep; for floats two signs; for 16 bits a transposition for each descriptor.
void start_wgmma(const WarpOperands& warp, Element element, int columns) {
  const Operands& all = *warp[0];
  const size_t first = columns / 2;
  const bool has_signs = element.kind != Element::Kind::s8;
  const bool a_is_shared = all.count() - first == 3U + (has_signs ? 2 : 0) + (element.bytes == 2 ? 2 : 0);
  const size_t b_at = first + (a_is_shared ? 1 : 4);
  const bool keeps = all[b_at + 1] != 0;
  const float sign = has_signs && all[b_at + 2] != all[b_at + 3] ? -1 : 1;
  const bool turns_a = element.bytes == 2 && a_is_shared && all[b_at + 4] != 0;
  const bool turns_b = element.bytes == 2 && all[all.count() - 1] != 0;
  std::array<uint32_t*, 32> sums{};
  for (int lane = 0; lane < 32; ++lane) sums[lane] = static_cast<uint32_t*>(warp[lane]->place(0));
  warp_products().add(
      [=, top = static_cast<int>(threadIdx.x / 32 % 4 * 16), a_place = all.wide(first),
       b_place = all.wide(b_at),
       held = a_is_shared ? std::vector<Line>() : lines_in_registers(warp, first, 16, element)] {
        const std::vector<Line> a = a_is_shared ? lines_in_shared(a_place, turns_a, top, 16, element) : held;
        const std::vector<Line> b = lines_in_shared(b_place, turns_b, 0, columns, element);
        for (int lane = 0; lane < 32; ++lane) {
          for (int e = 0; e < columns / 2; ++e)
            sums[lane][e] = accumulate(a, b, element, lane, e, sign, keeps ? sums[lane][e] : 0);
        }
      });
}

std::function<void(const WarpOperands&)> find_for_warp(const Opcode& opcode) {
  const Element element = Element::of(opcode);
  if (opcode.is("ldmatrix.sync.aligned.m8n8.x4"))
    return [transposed = opcode.has(".trans")](const WarpOperands& warp) { load_matrices(warp, transposed); };
  if (opcode.is("mma.sync.aligned.m16n8k16.row.col.f16."))
    return [element](const WarpOperands& warp) { multiply_to_f16(warp, element); };
  if (opcode.is("mma.sync.aligned.m16n8k" + std::to_string(element.depth())))
    return [element](const WarpOperands& warp) { multiply_in_warp(warp, element); };
  if (opcode.is("wgmma.commit_group")) return [](const WarpOperands&) { warp_products().commit(); };
  if (opcode.is("wgmma.wait_group"))
    return [](const WarpOperands& warp) { warp_products().finish((*warp[0])[0]); };
  constexpr std::string_view wgmma = "wgmma.mma_async.sync.aligned.m64n";
  if (!opcode.is(wgmma)) return {};
  return [element, columns = std::stoi(opcode.text.substr(wgmma.size()))](const WarpOperands& warp) {
    start_wgmma(warp, element, columns);
  };
}

}  // namespace

Action find_matrix_instruction(const Opcode& opcode) {
  const auto together = find_for_warp(opcode);
  if (!together) return {};
  return [together](const Operands& own) { across_warp(own, together); };
}

}  // namespace qc::sim
