// One rank. It answers its supervisor's requests, one at a time.
#pragma once

#include <mutex>
#include <optional>

#include "engine/infer/generator.h"
#include "engine/infer/scorer.h"
#include "engine/train/trainer.h"
#include "run/channel.h"
#include "run/protocol.h"
#include "run/step_loop.h"

namespace keel {

class Worker final : private StepLoop::Rank {
 public:
  explicit Worker(Channel supervisor) : supervisor_(std::move(supervisor)) {}

  // Ends the process when the supervisor hangs up.
  [[noreturn]] void serve();

 private:
  // The answer to whichever of them the message is.
  template <class Request, class... Others>
  Packet dispatch(const Packet& message);

  OpenDevice::Answer handle(const OpenDevice& request);
  Done handle(const JoinGroups& request);
  std::vector<Check> handle(const RunChecks& request);
  double handle(const TimeCollective& request);
  std::optional<std::string> handle(const VerifyCheckpoint& request) const;
  Done handle(const StartTraining& request);
  Done handle(const Train& request);
  Done handle(const InjectFault& request);
  Done handle(const LoadModel& request);
  Done handle(const StartScoring& request);
  Done handle(const StartGenerating& request);
  static Done handle(const LogTo& request);
  static std::vector<uint8_t> handle(const NewNcclId& request);
  double handle(const TimeLinear& request);
  double handle(const TimeCopy& request);
  StepResult handle(const StepRequest& request);
  CheckResult handle(const CheckRank& request);
  Score handle(const ScoreBatch& request);
  std::vector<WindowScore> handle(const ScoreWindows& request);
  TokenId handle(const GenerateToken& request);

  void send(const Packet& message) override;
  std::optional<Packet> receive(bool wait) override;
  StepResult take_step(const StepRequest& request, const std::function<StepVotes()>& vote) override;
  CheckResult check(int64_t step) override;
  void start_saving(const Path& folder, bool in_background) override;

  Channel supervisor_;
  std::mutex sending_;  // the saver's thread sends too
  OpenDevice opened_;
  std::optional<Device> device_;
  std::optional<Groups> groups_;
  std::optional<Model> model_;
  std::optional<Trainer> trainer_;
  StepLoop steps_{*this};
  std::optional<Scorer> scorer_;
  std::optional<Generator> generator_;
};

}  // namespace keel
