// The grouped matmuls, in which each block of tokens has its own expert.
#include "routes.hpp"

#include <cmath>

namespace qc::test {
namespace {

constexpr int32_t experts = 4;
constexpr int64_t cols = 512;
constexpr float untouched = 7;

using Ids = std::vector<int32_t>;

// Its last block is half full.
class Grouped {
 public:
  Grouped(const Route& route, bool gated, int64_t outputs, int64_t block, const Ids& ids)
      : route_(route),
        gate_(gated ? std::optional(Gate{"swiglu"}) : std::nullopt),
        outputs_(outputs),
        block_(block),
        tokens_(std::ssize(ids) * block - block / 2),
        w_(route.matrix({gated ? 2 * outputs : outputs, cols, experts})),
        bias_(route.values(experts * w_.rows(), 2)),
        call_(route, gated ? "moe_grouped_qswiglu" : "moe_grouped_qgemm"),
        xs_(call_.output("xs", {tokens_, cols})),
        ids_(call_.integers("block_expert", ids)),
        y_(call_.output("y", {tokens_, outputs})) {
    call_.add({"w", w_.weights.view()});
    call_.add({"block", block});
    call_.input("bias", bias_, {experts, w_.rows()});
    assign(ids);
  }

  [[nodiscard]] const Invocation& call() const { return call_; }

  // Tokens without an expert are NaN.
  void assign(const Ids& ids) {
    assigned_ = ids;
    x_ = route_.values(tokens_ * cols, 1);
    for (int64_t token = 0; token < tokens_; ++token) {
      if (!has_expert(token)) std::fill_n(&x_[token * cols], cols, NAN);
    }
    xs_.write(x_);
    ids_.buffer().write(ids.data(), ids_.buffer().bytes());
    y_.write(Floats(tokens_ * outputs_, untouched));
  }

  void check() const {
    Floats y = y_.read();
    Exact expected;
    int64_t stray_writes = 0;
    for (int64_t token = 0; token < tokens_; ++token) {
      Exact row(outputs_, untouched);
      if (has_expert(token)) {
        row = w_.sums(std::span(x_).subspan(token * cols, cols), bias_, assigned_[token / block_]);
        if (gate_) row = gate_->apply(row, outputs_);
      } else if (assigned_[token / block_] >= experts) {
        const std::span own = std::span(y).subspan(token * outputs_, outputs_);
        CHECK(std::ranges::all_of(own, [](float value) { return std::isnan(value); }));
        std::ranges::fill(own, untouched);
      } else {
        stray_writes +=
            outputs_ - std::count(&y[token * outputs_], &y[token * outputs_] + outputs_, untouched);
      }
      expected.insert(expected.end(), row.begin(), row.end());
    }
    CHECK(stray_writes == 0);
    route_.check_rows(y, expected, outputs_);
  }

 private:
  [[nodiscard]] bool has_expert(int64_t token) const {
    return assigned_[token / block_] >= 0 && assigned_[token / block_] < experts;
  }

  Route route_;
  std::optional<Gate> gate_;
  int64_t outputs_;
  int64_t block_;
  int64_t tokens_;
  Matrix w_;
  Floats bias_;
  Invocation call_;
  host::OwnedTensor xs_, ids_, y_;
  Ids assigned_;
  Floats x_;
};

ON_BOTH_DEVICES("each block of tokens meets its own expert, and padding blocks are left alone") {
  for_each_route(device, [](const Route& route) {
    size_t turn = 0;
    for (const bool gated : {false, true}) {
      for (const int64_t block : {1, 8, 32, 48, 128}) {
        // Expert 2 has no tokens.
        Ids ids{3, -1, 0, 1};
        if (block <= 32) ids.insert(ids.end(), {1, INT32_MIN, -1, 3, 0});
        const int64_t outputs = turn++ % 2 == 0 ? 96 : 75;
        INFO("gated ", gated, ", block ", block, ", ", outputs, " outputs");
        const Grouped grouped(route, gated, outputs, block, ids);
        grouped.call().run();
        grouped.check();
      }
    }
  });
}

ON_BOTH_DEVICES("an expert that does not exist is a fault, and its block is NaN") {
  for_each_route(device, [&](const Route& route) {
    for (const bool gated : {false, true}) {
      const int32_t invalid = gated ? INT32_MAX : experts;
      INFO("gated ", gated, ", expert ", invalid);
      const Grouped grouped(route, gated, 96, gated ? 32 : 8, {1, invalid, 0});
      grouped.call().check_index_fault("block_expert[1] is " + std::to_string(invalid));
      grouped.check();
    }
  });
}

ON_BOTH_DEVICES("a graph follows block_expert as it changes between replays") {
  for_each_route(device, [&](const Route& route) {
    for (const bool gated : {false, true}) {
      Grouped grouped(route, gated, 96, gated ? 8 : 32, {0, 1, -1});
      const Plan plan = grouped.call().plan();
      const Buffer workspace = registry().allocate(device, plan.workspace_bytes());
      const host::Stream stream(registry(), device);
      const host::Graph graph(stream, [&] {
        plan.run(grouped.call().args(), stream.launch(workspace, QC_RUN_CONSTANT_WEIGHTS));
      });
      for (const Ids& ids : {Ids{0, 1, -1}, Ids{-1, 3, 2}, Ids{-1, -1, -1}}) {
        INFO("gated ", gated, ", experts ", ids[0], " ", ids[1], " ", ids[2]);
        grouped.assign(ids);
        graph.launch();
        stream.synchronize();
        grouped.check();
      }
    }
  });
}

}  // namespace
}  // namespace qc::test
