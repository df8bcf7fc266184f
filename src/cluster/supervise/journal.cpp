#include "cluster/supervise/journal.h"

namespace keel {
namespace {

RunStatus running_status(const RunFolder& run, int64_t step, int64_t steps, std::vector<RankStatus> ranks) {
  const RunStatus stored = read_run_status(run);
  return {.state = "running",
          .step = step,
          .steps = steps,
          .restarts = stored.restarts,
          .wall_seconds = stored.wall_seconds,
          .ranks = std::move(ranks)};
}

}  // namespace

Validations read_validations(const RunFolder& run, int64_t step) {
  Validations validations;
  const JsonLog events(run.events(), [&](const Json& line) {
    if (line.value("kind", "") == "eval" && line.at("step") <= step)
      validations[line["step"]] = line.at("sources");
    return true;
  });
  return validations;
}

Journal::Journal(RunFolder run, int64_t step, int64_t tokens, int64_t steps, std::vector<RankStatus> ranks,
                 Stopwatch since_start)
    : run_(std::move(run)),
      status_(running_status(run_, step, steps, std::move(ranks))),
      tokens_(tokens),
      earlier_seconds_(status_.wall_seconds),
      since_start_(since_start),
      metrics_(run_.metrics(),
               [&](const Json& line) {
                 if (line.value("step", int64_t{0}) > step) return false;
                 status_.kept_seconds += line.value("step_seconds", 0.0);
                 return true;
               }),
      events_(run_.events(), [](const Json& /*line*/) { return true; }) {
  // A run with no checkpoint starts over, perhaps from another recipe.
  if (step > 0) validations_ = read_validations(run_, step);
  write_status();
}

void Journal::add_step(const StepResult& result, double seconds) {
  tokens_ += result.tokens;
  const auto mean = [&](double RankTimes::* share) {
    double total = 0;
    for (const RankResult& rank : result.ranks) total += rank.times.*share;
    return total / static_cast<double>(result.ranks.size());
  };
  metrics_.append({{"step", ++status_.step},
                   {"loss", result.loss},
                   {"grad_norm", result.grad_norm},
                   {"lr", result.lr},
                   {"tokens", tokens_},
                   {"step_seconds", seconds},
                   {"tokens_per_second", static_cast<double>(result.tokens) / seconds},
                   {"mfu", nullptr},
                   {"compute_seconds", mean(&RankTimes::compute_seconds)},
                   {"communication_seconds", mean(&RankTimes::communication_seconds)},
                   {"data_communication_seconds", mean(&RankTimes::data_communication_seconds)},
                   {"bubble_seconds", mean(&RankTimes::bubble_seconds)}});
  status_.kept_seconds += seconds;
  status_.peak_tensor_bytes.clear();
  for (const RankResult& rank : result.ranks) status_.peak_tensor_bytes.push_back(rank.peak_tensor_bytes);
  if (since_status_.seconds() > 1) write_status();
}

void Journal::add_validation(const std::vector<SetScore>& scores) {
  Json sources = Json::array();
  SetScore all;
  for (const SetScore& score : scores) {
    sources.push_back(to_json(score));
    all.labels += score.labels;
    all.loss_sum += score.loss_sum;
  }
  add_event("eval", {{"loss", all.loss()}, {"sources", sources}});
  validations_[status_.step] = sources;
}

void Journal::add_event(const std::string& kind, const Json& details) {
  Json event = {{"time", unix_seconds()}, {"kind", kind}, {"step", status_.step}};
  event.update(details);
  events_.append(event);
}

void Journal::sync() const {
  metrics_.sync();
  events_.sync();
}

void Journal::end(const std::string& state, const std::string& reason) {
  status_.state = state;
  status_.reason = reason;
  status_.ranks.clear();
  write_status();
}

void Journal::write_status() {
  status_.wall_seconds = earlier_seconds_ + since_start_.seconds();
  write_run_status(run_, status_);
  since_status_ = {};
}

}  // namespace keel
