// What keel eval and keel generate share: their flags, and a worker with the model loaded.
#pragma once

#include <string>

#include "cli/command.h"
#include "cluster/supervise/worker_client.h"

namespace keel {

struct InferenceFlags {
  std::string model;
  std::string precision = "fp32";
  DeviceRequest device;
  bool json = false;
};

// Declares MODEL and the shared options.
Command& add_inference_flags(Command& command, InferenceFlags& flags);

class Inference {
 public:
  // Fetches and checks the model.
  explicit Inference(const InferenceFlags& flags);

  const ModelSource& source() const { return source_; }
  const ModelSpec& spec() const { return spec_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  // Loads the weights, which is slow: call it once the rest of the input has been checked.
  WorkerClient& load();

 private:
  DeviceRequest device_;
  WorkerClient worker_;
  ModelSource source_;
  ModelSpec spec_;
  Tokenizer tokenizer_;
};

}  // namespace keel
