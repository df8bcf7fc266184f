// A model's parameters, in flat buffers that are laid out by the parameter table.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/weights/weight_source.h"
#include "engine/device/device.h"

namespace keel {

class Parameters {
 public:
  // Where a parameter lies in every flat buffer.
  struct Slot {
    Parameter parameter;
    int64_t offset;

    Tensor flat(const Tensor& buffer) const { return buffer.narrow(0, offset, parameter.size()); }
  };

  // With `trainable`, there are fp32 master weights and gradients.
  Parameters(const ModelSpec& spec, const Device& device, const WeightSource& source, bool trainable);
  Parameters(const Parameters&) = delete;
  Parameters& operator=(const Parameters&) = delete;

  // Undefined tensors for a name that the table lacks. The reference lasts as long as this object.
  const Weight& weight(const std::string& name) const;

  const std::vector<Slot>& slots() const { return slots_; }
  const Tensor& master() const { return master_; }
  const Tensor& gradients() const { return gradients_; }
  // What layers compute with: the master weights themselves in fp32.
  const Tensor& values() const { return values_; }

  // Reads every part into its place in a flat buffer.
  void fill(const Tensor& buffer, const WeightSource& source) const;

 private:
  std::vector<Slot> slots_;
  Tensor master_, gradients_, values_;
  std::map<std::string, Weight> weights_;
  Weight missing_;
};

}  // namespace keel
