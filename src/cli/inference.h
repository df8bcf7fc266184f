// The flags that keel eval, keel generate and keel compare share.
#pragma once

#include <optional>
#include <string>

#include "cli/command.h"
#include "judge/generation_config.h"
#include "run/device_request.h"

namespace keel {

inline constexpr const char* kModelHelp =
    "A Hugging Face folder, a hub name, a PEFT adapter, a run, or RUN@STEP";

struct InferenceFlags {
  std::string precision = "fp32";
  DeviceRequest plain;
  bool json = false;

  DeviceRequest device() const;
};

// Declares --device, --precision, --kernels, --threads and --json.
Command& add_inference_flags(Command& command, InferenceFlags& flags);
// Declares the flags of sampling, and those that find the prompts in a file.
Command& add_generation_flags(Command& command, GenerationConfig& config, PromptChoice& choice);

}  // namespace keel
