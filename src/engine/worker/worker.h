// One rank. It does what its supervisor asks, one request at a time, and decides nothing itself.
#pragma once

#include <optional>

#include "base/json_fwd.h"
#include "engine/infer/generator.h"
#include "engine/infer/scorer.h"
#include "engine/train/trainer.h"

namespace keel {

class Worker {
 public:
  // cluster/supervise/worker_client.h has the other side of each request.
  Json answer(const Json& request);

 private:
  Json open_device(const Json& request);
  Json join(const Json& request);
  Json check(const Json& request);
  Json time(const Json& request);
  Json load_model(const Json& request);
  Json start_training(const Json& request);
  Json take_step(const Json& request);
  Json start_saving(const Json& request);
  Json poll_saving(const Json& request);
  Json verify_checkpoint(const Json& request);
  Json checksum_replica(const Json& request);
  Json spoil(const Json& request);
  Json start_scoring(const Json& request);
  Json score_next(const Json& request);
  Json start_generating(const Json& request);
  Json generate_next(const Json& request);

  int64_t rank_ = 0;
  int64_t ranks_ = 1;
  DeviceRequest device_request_;
  std::optional<Device> device_;
  std::optional<Groups> groups_;
  std::optional<Model> model_;
  std::optional<Trainer> trainer_;
  const Saver* saver_ = nullptr;
  std::optional<Scorer> scorer_;
  std::optional<Generator> generator_;
};

}  // namespace keel
