// lora.json: a LoRA run's adapter, and the model that it lies on. Its checkpoints hold only what trains.
#pragma once

#include "run/model_source.h"

namespace keel {

// Whether PEFT could not make the frozen model from a folder that exists, so that the run keeps its own in
// base/.
bool needs_own_base(const ModelSource& source);
// Writes lora.json, and base/ where it is needed.
void write_adapter_record(const RunFolder& run, const ModelSource& source);
// Adds the checksum of the base to a lora.json that has none. `source` is a step of `run`.
void complete_adapter_record(const RunFolder& run, const ModelSource& source);
// Gives `source`, a step of `run`, its adapter and its base, if the run has them. Refuses a base that has
// changed.
void add_recorded_adapter(const RunFolder& run, ModelFiles files, ModelSource& source);

}  // namespace keel
