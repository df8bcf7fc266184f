#include "run/results.h"

#include <cmath>
#include <numbers>

#include "base/json.h"

namespace keel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TraceSpan, name, start_seconds, seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Check, name, ok, detail)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepRequest, step, highest_loss, highest_norm, is_trial, traced)

Json to_json(const std::vector<Check>& checks) { return checks; }

std::vector<Check> checks_from_json(const Json& value) { return value.get<std::vector<Check>>(); }

Json to_json(const StepRequest& request) { return request; }

StepRequest step_request_from_json(const Json& value) { return value.get<StepRequest>(); }

// Every rank sends one at every step, so the figures go without their names, which would take most of the
// time.
Json to_json(const StepResult& result) {
  const RankResult& rank = result.ranks.at(0);
  const RankTimes& times = rank.times;
  const DeviceHealth& health = rank.health;
  return {{"figures",
           {result.loss, result.grad_norm, result.lr, result.tokens, result.is_within_limits,
            times.compute_seconds, times.communication_seconds, times.data_communication_seconds,
            times.bubble_seconds, times.spans, rank.peak_tensor_bytes, rank.witness, health.celsius,
            health.watts, health.corrected_ecc_errors, health.uncorrected_ecc_errors}}};
}

StepResult step_result_from_json(const Json& value) {
  const Json& figures = value.at("figures");
  size_t index = 0;
  const auto next = [&]() -> const Json& { return figures.at(index++); };
  return {next(),
          next(),
          next(),
          next(),
          next(),
          {RankResult{{next(), next(), next(), next(), next().get<std::vector<TraceSpan>>()},
                      next(),
                      next(),
                      {next(), next(), next(), next()}}}};
}

Json to_json(const SetScore& score) {
  const auto figure = [&](double value) {
    return score.labels > 0 && std::isfinite(value) ? Json(value) : Json();
  };
  return {
      {"name", score.name},
      {"documents", score.documents},
      {"tokens", score.labels},
      {"loss", figure(score.loss())},
      {"perplexity", figure(std::exp(score.loss()))},
      {"bits_per_byte", figure(score.loss_sum / std::numbers::ln2 / static_cast<double>(score.text_bytes))}};
}

std::string format_figure(const Json& figure, int decimals) {
  if (!figure.is_number()) return "-";
  const double value = figure.get<double>();
  return value < 1e9 ? fmt::format("{:.{}f}", value, decimals) : fmt::format("{:.3g}", value);
}

}  // namespace keel
