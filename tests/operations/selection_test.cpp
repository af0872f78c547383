// qgemm_select against fp64 logits and a replay of the contract's random numbers.
#include "common/samples.hpp"
#include "routes.hpp"

#include <cmath>
#include <set>

namespace qc::test {
namespace {

constexpr host::WeightShape head{333, 256};

using Indices = std::vector<int32_t>;

constexpr uint32_t random_word(uint32_t seed, uint32_t a, uint32_t b) {
  uint32_t x = seed * 0x9E3779B9U + a * 0x85EBCA77U + b * 0xC2B2AE3DU;
  x ^= x >> 16U;
  x *= 0x7FEB352DU;
  x ^= x >> 15U;
  x *= 0x846CA68BU;
  return x ^ (x >> 16U);
}
static_assert(random_word(0, 0, 0) == 0 && random_word(1, 0, 0) == 0x01FCE552U);
static_assert(random_word(99, 3, 50000) == 0x91966F70U && random_word(~0U, ~0U, ~0U) == 0xBA6185E1U);

double gumbel(uint32_t word) { return -std::log(-std::log(std::max((word >> 8U) / 0x1p24, 1e-20))); }

struct Request {
  Floats x;
  Floats bias;
  int64_t top_k = 1;
  bool gumbel = false;
  double temperature = 1;
  uint32_t seed = 0;
  // For each row, unless empty.
  Floats temperatures;
  Indices seeds;
  Indices offsets;
};

struct Chosen {
  Indices index;
  Floats score;
};

Chosen select(const Route& route, const Weights& w, const Request& request) {
  const int64_t tokens = std::ssize(request.x) / w.cols;
  Invocation call(route, "qgemm_select");
  call.add({"w", w});
  call.add({"top_k", request.top_k});
  call.add({"gumbel", request.gumbel});
  call.input("x", request.x, {tokens, w.cols});
  if (!request.bias.empty()) call.input("bias", request.bias, {w.rows});
  if (!request.offsets.empty()) call.integers("offset", request.offsets, QC_U32);
  if (request.temperatures.empty()) {
    call.add({"temperature", request.temperature});
  } else {
    call.input("temperature", request.temperatures, {tokens}, QC_F32);
  }
  if (request.seeds.empty()) {
    call.add({"seed", request.seed});
  } else {
    call.integers("seed", request.seeds, QC_U32);
  }
  const host::OwnedTensor& index = call.output("index", {tokens, request.top_k}, QC_I32);
  const host::OwnedTensor& score = call.output("score", {tokens, request.top_k}, QC_F32);
  call.run();
  Chosen chosen{Indices(tokens * request.top_k), score.read()};
  index.buffer().read(chosen.index.data(), index.buffer().bytes());
  return chosen;
}

double temperature_of(const Request& request, int64_t token) {
  return request.temperatures.empty() ? request.temperature : request.temperatures[token];
}

Exact scores_of(const Matrix& w, const Request& request, int64_t token) {
  Exact scores = w.sums(std::span(request.x).subspan(token * w.cols(), w.cols()), request.bias);
  const double temperature = temperature_of(request, token);
  const uint32_t seed = request.seeds.empty() ? request.seed : request.seeds[token];
  auto counter = static_cast<uint32_t>(request.seeds.empty() ? token : 0);
  if (!request.offsets.empty()) counter = request.offsets[token];
  for (uint32_t n = 0; n < scores.size() && temperature > 0; ++n)
    scores[n] = scores[n] / temperature + (request.gumbel ? gumbel(random_word(seed, counter, n)) : 0);
  return scores;
}

// Rounding may swap two scores that nearly tie, so a choice is judged by its exact score.
Indices select_and_check(const Route& route, const Matrix& w, const Request& request) {
  const Chosen chosen = select(route, w.weights.view(), request);
  for (int64_t token = 0; token < std::ssize(request.x) / w.cols(); ++token) {
    const Exact scores = scores_of(w, request, token);
    Exact ranked = scores;
    std::partial_sort(ranked.begin(), ranked.begin() + request.top_k, ranked.end(), std::greater<>());
    const double temperature = temperature_of(request, token);
    // The tolerance bounds the typical error of logits of size 1. This is for the largest, in two of them.
    const double slack = 2 * route.tolerance() / (temperature > 0 ? std::min(temperature, 1.0) : 1);
    std::set<int32_t> seen;
    for (int64_t rank = 0; rank < request.top_k; ++rank) {
      const int32_t index = chosen.index[token * request.top_k + rank];
      const float score = chosen.score[token * request.top_k + rank];
      const bool right = index >= 0 && index < w.rows() && seen.insert(index).second &&
                         std::fabs(scores[index] - ranked[rank]) <= slack &&
                         std::fabs(score - scores[index]) <= slack;
      CHECK_MESSAGE(right, "place ", rank, " of ", request.top_k, " in row ", token, " has index ", index,
                    " and score ", score, "; the score there should be ", ranked[rank]);
      if (!right) return chosen.index;
    }
  }
  return chosen.index;
}

Request seeded(const Route& route, int64_t tokens) {
  Request request;
  request.x = route.values(tokens * head.cols, 1);
  request.bias = route.values(head.rows, 2);
  return request;
}

ON_BOTH_DEVICES("the best scores are chosen in order, also when they share a panel") {
  for_each_route(device, [](const Route& route) {
    const Matrix w = route.matrix(head);
    for (const int64_t tokens : few_and_many) {
      CAPTURE(tokens);
      Request request = seeded(route, tokens);
      request.bias.clear();
      select_and_check(route, w, request);

      // Half the tokens are masked. The favourites crowd one panel and the short last one.
      request = seeded(route, tokens);
      for (int64_t n = 1; n < head.rows; n += 2) request.bias[n] = -INFINITY;
      for (const int64_t n : {64, 66, 70, 94, 330, 332}) request.bias[n] = 5;
      request.temperature = 0.5;
      request.top_k = tokens == few_and_many[0] ? 40 : 7;
      select_and_check(route, w, request);
    }
  });
}

ON_BOTH_DEVICES("ties go to the lower index, and a place with no finite score gets -1") {
  for_each_route(device, [](const Route& route) {
    const Matrix w = route.matrix(head);
    for (const auto& sizes : {std::pair{3, 1}, {3, 7}, {20, 1}, {20, 7}}) {
      const int tokens = sizes.first;
      const int top_k = sizes.second;
      INFO("M = ", tokens, ", top_k = ", top_k);
      // With x of zero the logits are the bias. They are negative, so a padding row of zeros would win.
      Request request;
      request.top_k = top_k;
      request.x.resize(tokens * head.cols);
      std::fill_n(&request.x[head.cols], head.cols, NAN);
      request.bias.assign(head.rows, -INFINITY);
      for (const int64_t n : {332, 200, 43, 41}) request.bias[n] = -2;
      request.bias[3] = -3;

      const Indices order{41, 43, 200, 332, 3, -1, -1};
      const Chosen chosen = select(route, w.weights.view(), request);
      for (int at = 0; at < tokens * top_k; ++at) {
        const int32_t index = at / top_k == 1 ? -1 : order[at % top_k];
        const bool right =
            chosen.index[at] == index && chosen.score[at] == (index < 0 ? -INFINITY : request.bias[index]);
        CHECK_MESSAGE(right, "element ", at, " has index ", chosen.index[at], " and score ", chosen.score[at],
                      "; the index should be ", index);
        if (!right) break;
      }
    }
  });
}

ON_BOTH_DEVICES("draws replay the contract's random numbers") {
  for_each_route(device, [](const Route& route) {
    const Matrix w = route.matrix(head);
    for (const int64_t tokens : few_and_many) {
      CAPTURE(tokens);
      Request request = seeded(route, tokens);
      request.gumbel = true;
      request.temperature = 0.7;
      request.seed = 0xFEDCBA98U;
      select_and_check(route, w, request);
      request.top_k = 4;
      request.offsets = host::random_permutation(tokens, 5);
      select_and_check(route, w, request);
    }
  });
}

ON_BOTH_DEVICES("with a seed for each row, a draw does not depend on its place in the batch") {
  for_each_route(device, [](const Route& route) {
    const Matrix w = route.matrix(head);
    for (const int64_t tokens : few_and_many) {
      CAPTURE(tokens);
      Request request = seeded(route, tokens);
      request.gumbel = true;
      host::Random random(6);
      for (int64_t token = 0; token < tokens; ++token) {
        request.temperatures.push_back(0.5F * static_cast<float>(token % 4));
        request.seeds.push_back(static_cast<int32_t>(random.next()));
        if (tokens == few_and_many[1]) request.offsets.push_back(static_cast<int32_t>(random.next()));
      }
      Indices expected = select_and_check(route, w, request);

      const auto shift_rows = [&](auto& rows) {
        std::rotate(rows.begin(), rows.begin() + 3 * std::ssize(rows) / tokens, rows.end());
      };
      for (Floats* rows : {&request.x, &request.temperatures}) shift_rows(*rows);
      for (Indices* rows : {&request.seeds, &request.offsets, &expected}) shift_rows(*rows);
      CHECK(select(route, w.weights.view(), request).index == expected);
    }
  });
}

ON_BOTH_DEVICES("the noise has the contract's check values") {
  constexpr int32_t last = 50000;
  const auto canonical =
      host::tile_weights(registry(), host::seed_weights(registry(), "q4_0", 1, 1), {last + 1, 256}, device);
  const auto check_noise = [&](const Route& route) {
    Request request;
    request.x.resize(3 * canonical.view().cols);
    request.gumbel = true;
    request.seeds = {0, 1, 99};
    request.offsets = {0, 0, 3};
    const host::OwnedWeights w = place(canonical, device, route.layout);
    for (const auto& [row, index, word] :
         {std::tuple{0, 0, 0U}, {1, 0, 0x01FCE552U}, {2, last, 0x91966F70U}}) {
      const int request_row = row;
      CAPTURE(request_row);
      request.bias.assign(last + 1, -INFINITY);
      request.bias[index] = 0;
      const Chosen chosen = select(route, w.view(), request);
      CHECK(chosen.index[row] == index);
      CHECK(std::fabs(chosen.score[row] - gumbel(word)) < 1e-6);
    }
  };
  for_each_route(device, check_noise, {"q4_0"});
}

TEST_CASE("selection needs far less memory than the logits would" * doctest::test_suite("gpu")) {
  const auto device = gpu();
  if (!device) return;
  constexpr int64_t tokens = 256;
  constexpr int64_t vocabulary = 128256;
  for (const int top_k : {1, 40}) {
    CAPTURE(top_k);
    const Plan plan = registry().plan("qgemm_select", *device,
                                      {{"format", "q6_K"},
                                       {"dtype", "f16"},
                                       {"top_k", top_k},
                                       {"M", tokens},
                                       {"N", vocabulary},
                                       {"K", 4096}});
    CHECK(plan.workspace_bytes() < tokens * vocabulary * sizeof(float) / 8);
  }
}

}  // namespace
}  // namespace qc::test
