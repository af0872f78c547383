// prepare and unprepare lose nothing, whatever the bytes, and agree between devices.
#include "devices.hpp"
#include "harness/harness.hpp"

namespace qc::test {
namespace {

host::OwnedWeights random_weights(const host::FormatInfo& format, host::WeightShape shape, uint64_t seed) {
  host::OwnedWeights weights(registry(), format.name, fit(format, shape), cpu);
  host::write_bytes(weights.buffer(), host::random_bytes(weights.buffer().bytes(), seed));
  return weights;
}

// The same rows of every expert.
host::Bytes rows_of(const host::OwnedWeights& canonical, int64_t begin, int64_t count) {
  const host::Bytes all = host::read_bytes(canonical.buffer());
  const host::WeightShape shape = canonical.shape();
  const auto offset = [&](int64_t row) {
    return all.begin() + std::ssize(all) * row / (shape.experts * shape.rows);
  };
  host::Bytes part;
  for (int64_t expert = 0; expert < shape.experts; ++expert) {
    part.insert(part.end(), offset(expert * shape.rows + begin), offset(expert * shape.rows + begin + count));
  }
  return part;
}

ON_BOTH_DEVICES("random bytes of seeded shapes survive a round trip") {
  for (const host::FormatInfo& format : formats_with("prepare", device)) {
    host::Random random(1);
    for (int trial = 0; trial < 12; ++trial) {
      const host::OwnedWeights canonical = random_weights(
          format, {1 + random.below(200), 1 + random.below(1500), 1 + random.below(3)}, random.next());
      const host::WeightShape shape = canonical.shape();
      INFO(format.name, " ", shape.experts, " x ", shape.rows, " x ", shape.cols);
      const host::OwnedWeights prepared = place(canonical, device, Layout::prepared);
      CHECK_SAME_BYTES(host::read_bytes(host::unprepare(registry(), prepared).buffer()),
                       host::read_bytes(canonical.buffer()));
      CHECK_SAME_BYTES(host::read_bytes(prepared.buffer()),
                       host::read_bytes(host::prepare(registry(), canonical).buffer()));
    }
  }
}

ON_BOTH_DEVICES("row ranges, in any order, give the bytes of the whole") {
  for (const host::FormatInfo& format : formats_with("prepare", device)) {
    for (const int64_t experts : {1, 3}) {
      INFO(format.name, " with ", experts, " experts");
      const host::OwnedWeights canonical = random_weights(format, {333, 544, experts}, 2);
      const host::WeightShape shape = canonical.shape();
      const host::OwnedWeights prepared(registry(), format.name, shape, device, Layout::prepared);
      host::write_bytes(prepared.buffer(), host::random_bytes(prepared.buffer().bytes(), 3));
      for (const auto& [begin, end] : {std::pair<int64_t, int64_t>{64, 192}, {192, shape.rows}, {0, 64}}) {
        const auto part = host::load_weights(registry(), format.name, {end - begin, shape.cols, experts},
                                             rows_of(canonical, begin, end - begin), device);
        registry().call("prepare",
                        {{"canonical", part.view()}, {"prepared", prepared.view()}, {"row_begin", begin}});
      }
      CHECK_SAME_BYTES(host::read_bytes(prepared.buffer()),
                       host::read_bytes(host::prepare(registry(), canonical).buffer()));

      for (const int64_t first : {0, 5, 63, 250}) {
        CAPTURE(first);
        const int64_t begin = first / format.block_rows * format.block_rows;
        const host::OwnedWeights part(registry(), format.name, fit(format, {70, shape.cols, experts}),
                                      device);
        registry().call("unprepare",
                        {{"prepared", prepared.view()}, {"canonical", part.view()}, {"row_begin", begin}});
        CHECK_SAME_BYTES(host::read_bytes(part.buffer()), rows_of(canonical, begin, part.shape().rows));
      }
    }
  }
}

ON_BOTH_DEVICES("a row range touches nothing outside it") {
  harness::Harness checker(registry());
  for (const host::FormatInfo& format : formats_with("prepare", device)) {
    for (const std::string operation : {"prepare", "unprepare"}) {
      const host::WeightShape shape = fit(format, {200, 544});
      harness::Case call;
      call.operation = operation;
      call.dims = {{"E", 2}, {"R", 64}, {"N", shape.rows}, {"K", shape.cols}};
      call.words = {{"format", format.name}};
      call.numbers = {{"row_begin", 64}};
      call.writes_part = operation == "prepare";
      const harness::Target target{device, {}, {}};
      const harness::Outcome outcome = checker.verify(call, target);
      CHECK_MESSAGE(outcome.verdict == harness::Verdict::passed, describe(call, target), ": ",
                    outcome.findings.at(0));
    }
  }
}

TEST_CASE("large prepared weights take at most 1.05 times their canonical size") {
  for (const host::FormatInfo& format : formats_with("prepare", cpu)) {
    for (const host::WeightShape wanted :
         {host::WeightShape{4096, 4096}, {5472, 7392}, {9000, 10944}, {128256, 4096}}) {
      const host::WeightShape shape = fit(format, wanted);
      INFO(format.name, " ", shape.rows, " x ", shape.cols);
      const auto bytes = [&](Layout layout) {
        return static_cast<double>(
            registry().weights(format.name.c_str(), shape.rows, shape.cols, cpu, layout).bytes);
      };
      // tq1_0 gives each digit two bits, and keeps 8 bytes that tell apart bytes with the same digits.
      const double growth = format.name == "tq1_0" ? 74.0 / 54 : 1;
      CHECK(bytes(Layout::prepared) <= 1.05 * growth * bytes(Layout::canonical));
    }
  }
}

}  // namespace
}  // namespace qc::test
