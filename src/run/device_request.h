// What a worker is to compute on, and what it finds there.
#pragma once

#include <cstdint>
#include <string>

#include "model/precision.h"

namespace keel {

struct DeviceRequest {
  std::string device = "auto";  // as in a recipe; or "accelerator", for any but the CPU
  std::string kernels = "auto";
  Precision precision = Precision::kFp32;
  int64_t threads = 1;
  bool deterministic = false;
  int64_t index = 0;  // among the host's accelerators
  std::string collectives = "auto";
};

struct Collectives {
  std::string library;     // "MPI", "Gloo", "NCCL", "RCCL" or "XCCL"
  bool is_staged = false;  // tensors are copied to host memory and back
};

struct DeviceFacts {
  std::string description;  // "cpu, 2 threads, fp32, fused AVX2 kernels"
  std::string name;         // "NVIDIA H100 80GB HBM3"; empty if it is not known
  std::string address;      // on the PCI bus, as in the kernel's log; empty likewise
  std::string identity;     // tells it from the host's other accelerators; empty for the CPU
  bool is_cpu = true;
  Precision precision = Precision::kFp32;
  Collectives collectives;
  int64_t devices = 0;       // accelerators on its host
  int64_t memory_bytes = 0;  // free on an accelerator; 0 if that is not known
};

}  // namespace keel
