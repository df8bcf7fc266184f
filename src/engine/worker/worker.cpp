#include "engine/worker/worker.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/console.h"
#include "base/error.h"
#include "data/batches.h"
#include "engine/check/device_checks.h"
#include "engine/check/fault_injection.h"
#include "engine/check/kernel_checks.h"
#include "engine/check/timings.h"
#include "engine/comm/staged_backend.h"
#include "engine/cuda/cuda.h"
#include "model/weights/rounding.h"
#include "recipe/recipe.h"
#include "run/heartbeat.h"

namespace keel {
namespace {

template <class Part>
Part& started(std::optional<Part>& part) {
  if (!part) fail("the supervisor's requests came out of order");
  return *part;
}

Packet answer_or_error(const std::function<Packet()>& answer) {
  try {
    return answer();
  } catch (const std::bad_alloc&) {
    return Packet::of(WorkerError{"out of memory"});
  } catch (const c10::Error& error) {
    print_note(error.what());
    return Packet::of(WorkerError{error.what_without_backtrace()});
  } catch (const std::exception& error) {
    return Packet::of(WorkerError{error.what(), exit_status(error) == kExitBadInput});
  }
}

}  // namespace

template <class Request, class... Others>
Packet Worker::dispatch(const Packet& message) {
  if constexpr (sizeof...(Others) > 0) {
    if (!message.is<Request>()) return dispatch<Others...>(message);
  }
  return Packet::of(handle(message.as<Request>()));
}

void Worker::serve() {
  while (true) {
    const Packet request = *receive(true);
    // It was sent before the supervisor heard that Train had ended.
    if (request.is<Control>()) continue;
    send(answer_or_error([&] {
      return dispatch<OpenDevice, NewNcclId, JoinGroups, RunChecks, TimeLinear, TimeCopy, TimeCollective,
                      VerifyCheckpoint, StartTraining, LogTo, Train, StepRequest, CheckRank, InjectFault,
                      LoadModel, StartScoring, ScoreBatch, ScoreWindows, StartGenerating, GenerateToken>(
          request);
    }));
  }
}

// A supervisor that is gone shows in the next receive.
void Worker::send(const Packet& message) {
  const std::scoped_lock lock(sending_);
  supervisor_.send(message);
}

std::optional<Packet> Worker::receive(bool wait) {
  const Waiting waiting;
  std::optional<Packet> message = wait ? supervisor_.receive() : std::nullopt;
  // Calls to peers may be outstanding, so nothing is unwound.
  if (wait ? !message : !supervisor_.read_some()) _exit(0);
  return wait ? message : supervisor_.next();
}

OpenDevice::Answer Worker::handle(const OpenDevice& request) {
  opened_ = request;
  try {
    return {.facts = device_.emplace(request.device).facts()};
  } catch (const InputError& error) {
    return {.error = error.what()};
  }
}

std::vector<uint8_t> Worker::handle(const NewNcclId& request) {
  return request.is_wanted ? new_nccl_id() : std::vector<uint8_t>();
}

Done Worker::handle(const JoinGroups& request) {
  const Device& device = started(device_);
  Staging staging =
      device.is_cpu() && opened_.device.collectives != "staged" ? Staging::kNone : Staging::kCopies;
  if (request.has_strict_collectives) staging = Staging::kStrict;
  std::unique_ptr<Connector> connector;
  if (const Waiting waiting; opened_.ranks > 1) {
    connector = device.facts().uses_nccl ? nccl_connector(request.nccl_id, opened_.rank, opened_.ranks)
                                         : mpi_connector(opened_.rank, opened_.ranks, staging);
  }
  groups_.emplace(Mesh(request.parallel, opened_.rank), std::move(connector), device.place());
  return {};
}

std::vector<Check> Worker::handle(const RunChecks& request) {
  const Device& device = started(device_);
  if (request.suite == CheckSuite::kCollectives) return {check_collectives(started(groups_), device)};
  const bool is_thorough = request.suite == CheckSuite::kThorough;
  std::vector<Check> checks;
  // On the CPU the portable kernels would be compared with themselves.
  if (!device.is_cpu() || opened_.device.kernels != "portable")
    checks = check_kernels(device.kernels(), device.compute(), is_thorough);
  checks.push_back(check_known_answer(device, 0));
  if (is_thorough) checks.push_back(check_training(device, opened_.device.threads));
  return checks;
}

double Worker::handle(const TimeLinear& request) {
  return time_linear(started(device_), request.tokens, request.inputs, request.outputs);
}

double Worker::handle(const TimeCopy& request) { return time_copy(started(device_), request.bytes); }

double Worker::handle(const TimeCollective& request) {
  if (request.partner < 0) return 0;
  const Call::Kind kind = request.kind == TimeCollective::Kind::kAllReduce   ? Call::Kind::kAllReduce
                          : request.kind == TimeCollective::Kind::kAllGather ? Call::Kind::kAllGather
                                                                             : Call::Kind::kExchange;
  return time_collective(started(device_), started(groups_).data, kind, request.bytes, request.partner);
}

std::optional<std::string> Worker::handle(const VerifyCheckpoint& request) const {
  try {
    Checkpoint(request.folder).verify(opened_.rank, opened_.ranks);
    return {};
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

Done Worker::handle(const StartTraining& request) {
  const Recipe recipe = parse_recipe(request.recipe_text, request.recipe_file, request.overrides);
  const ModelSource& source = request.model;
  const ModelSpec spec = training_spec(source);
  Model& model = model_.emplace(spec, started(device_), started(groups_), *open_weights(source, spec),
                                request.recompute);
  const Batches batches(data_request(recipe), request.data, request.start);
  const TrainerSettings settings{recipe.train.global_batch, recipe.data.seq_len, recipe.train.dropout,
                                 recipe.seed, recipe.optimizer};
  const Trainer& trainer = trainer_.emplace(
      model, settings, [batches](int64_t index) { return batches.sequence(index); }, batches.steps(),
      request.micro_batch);
  if (source.checkpoint && request.resumes) trainer.restore(Checkpoint(*source.checkpoint));
  return {};
}

Done Worker::handle(const LogTo& request) {
  const Descriptor log(open(request.file.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0666));
  if (!log || dup2(log.get(), STDOUT_FILENO) < 0 || dup2(log.get(), STDERR_FILENO) < 0)
    fail_system("cannot write {}", request.file);
  return {};
}

Done Worker::handle(const Train& request) {
  for (steps_.start(request); !steps_.is_done();) steps_.advance();
  return {};
}

StepResult Worker::handle(const StepRequest& request) { return take_step(request, {}); }

StepResult Worker::take_step(const StepRequest& request, const std::function<StepVotes()>& vote) {
  return started(trainer_).take_step(request, vote);
}

CheckResult Worker::handle(const CheckRank& request) { return check(request.step); }

CheckResult Worker::check(int64_t step) {
  return {check_known_answer(started(device_), step),
          started(groups_).data.size() > 1 ? started(trainer_).replica_checksum() : 0};
}

void Worker::start_saving(const Path& folder, bool in_background) {
  started(trainer_).start_saving(folder, in_background, [this](std::future<SavedFiles> written) {
    send(answer_or_error([&] { return Packet::of(written.get()); }));
  });
}

Done Worker::handle(const InjectFault& request) {
  if (request.rank != opened_.rank) return {};
  if (request.target == InjectFault::Target::kWeight) {
    started(trainer_).flip_weight(request.place, request.bit);
  } else {
    inject_fault(started(device_), {request.products_before, request.place, request.bit,
                                    request.target == InjectFault::Target::kEveryProduct});
  }
  return {};
}

Done Worker::handle(const LoadModel& request) {
  const ModelSpec spec = load_model_spec(request.model.folder);
  trainer_.reset();
  scorer_.reset();
  model_.emplace(spec, started(device_), groups_ ? *groups_ : groups_.emplace(),
                 *rounded_weights(open_weights(request.model, spec), request.dtype));
  return {};
}

Done Worker::handle(const StartScoring& request) {
  scorer_.emplace(started(model_), request.set, request.seq_len, request.batch_tokens);
  return {};
}

Score Worker::handle(const ScoreBatch& /*request*/) { return started(scorer_).next(); }

std::vector<WindowScore> Worker::handle(const ScoreWindows& /*request*/) {
  return started(scorer_).next_by_window();
}

Done Worker::handle(const StartGenerating& request) {
  generator_.emplace(started(model_), request.prompt, request.sampling, request.seed, request.vocabulary);
  return {};
}

TokenId Worker::handle(const GenerateToken& /*request*/) { return started(generator_).next(); }

}  // namespace keel
