// The model's named parameters, for each kind of device, network and framework. keel-fit finds their values.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

namespace keel {

struct DeviceTerms {
  double matmul;           // a large product's sustained rate, over the best that was measured
  double operand_traffic;  // the share of reading and writing a product's matrices that is not hidden
  double wave_loss;        // the share of the idle units in a product's last wave of tiles that is lost
  double fp8_gain;         // an fp8 product's rate, over what the data sheet's ratio to bf16 would give
  double attention;        // flash attention's rate, over a product's
  double attention_ramp;   // the keys a query sees at which it has half of that
  double narrow_heads;     // how much longer it takes with heads of 64 than of 128, for the same work
  double bandwidth;        // of a memory-bound kernel, over the data sheet's
  double kernel_seconds;   // between two kernels
  double link;             // a collective's rate within a node, over the data sheet's
  double link_seconds;     // each step of it
};

struct NetworkTerms {
  double efficiency;    // a collective's rate between nodes, over the adapters'
  double step_seconds;  // each step of it
  double hop_seconds;   // and more for each step between nodes
  double congestion;    // how much longer it takes for each doubling of its nodes
};

struct FrameworkTerms {
  // Kernels.
  double matmul;         // its products' rate, over the device's
  double recent_matmul;  // and again on a device with fp8, which older software does not fill
  double attention;      // the same two for flash attention
  double recent_attention;
  double pointwise;         // the traffic of norms and activations, over that of fused kernels
  double score_bytes;       // traffic an attention score, without flash attention
  double short_scores;      // times this, for rows of up to 1,024
  double unfused_scores;    // and this, for shapes that the fused softmax does not take
  double misaligned;        // how much longer their products take if a head's size is no multiple of 8
  double ragged_head;       // and the head's, if it is not split and the vocabulary is none
  double logit_bytes;       // traffic a logit
  double cast_bytes;        // traffic a number, to scale and cast it to fp8
  double accumulate_bytes;  // traffic a parameter and micro-batch, to add up gradients
  double optimizer_bytes;   // traffic a parameter that is updated
  // The host.
  double block_seconds;           // to launch a block's forward and backward pass
  double tensor_seconds;          // more under tensor parallelism
  double rank_seconds;            // and more for each tensor rank, as all wait for the last to launch
  double pipelined_rank_seconds;  // and more again for each, under pipelining
  double spanning_seconds;        // and more under tensor parallelism in a job of several nodes
  double unfused_seconds;         // and more for the kernels of a softmax that is not fused
  double host_exposed;            // the share of all that which is never hidden
  double host_sharpness;          // how cleanly the slower of host and device hides the other
  double stalled_bubble;          // the wait for it while a pipeline fills and drains, over that in between
  double micro_batch_seconds;
  double step_seconds;
  // Communication.
  double network;           // its collectives' rate between nodes, over the network's
  double latency;           // and their steps' time
  double link;              // their rate within a node, over the device's
  double link_latency;      // and their steps' time there
  double stragglers;        // how much longer a step takes for each doubling of the job's nodes
  double unstated_network;  // the adapters of a run that does not give them, over its device's usual
  double tensor_exposed;    // the share of each kind that is not hidden behind computation
  double context_exposed;
  double pipeline_exposed;
  double sum_exposed;       // of ZeRO 0's sum of gradients
  double data_exposed;      // of ZeRO 1
  double sharded_exposed;   // of ZeRO 2 and 3, each micro-batch
  double exchange_seconds;  // each message between stages
  double pipelined_sum;     // how much longer ZeRO 0's sum of gradients takes under pipelining
  double gather_factor;     // how much longer ZeRO 1 takes to publish the weights than an all-gather would
  // Memory.
  double narrow_gradients;  // the share of 16-bit gradients that it holds at once
  double replica_bytes;     // a parameter, beyond its weight and gradient: buckets and copies
  double state_factor;      // the optimizer's state, over 12 bytes a parameter
  double kept_factor;       // activations kept for the backward pass, over the fewest
  double working_factor;    // one block's passing tensors, over what it would keep
  double kept_logit_bytes;
  double base_gib;
  double cached_factor;   // activations with the allocator's cache, as it reports, over those in use
  double cached_streams;  // gathered inputs in that cache, over the square of the tensor degree's logarithm
  double usable;          // the share of a device's memory that it can fill
};

// How a term is stored, and what is believed of it before any run is seen.
template <class Terms>
struct TermRule {
  const char* name;
  double Terms::* member;
  double prior;
  double doubt;   // of the default's logarithm, as a standard deviation
  double spread;  // of one kind's logarithm around its parent's
  enum Kind : uint8_t { kTime, kTimeShare, kMemory, kMemoryShare } kind = kTime;

  bool is_share() const { return kind == kTimeShare || kind == kMemoryShare; }
  bool is_memory() const { return kind == kMemory || kind == kMemoryShare; }
};

std::span<const TermRule<DeviceTerms>> term_rules(const DeviceTerms&);
std::span<const TermRule<NetworkTerms>> term_rules(const NetworkTerms&);
std::span<const TermRule<FrameworkTerms>> term_rules(const FrameworkTerms&);

// Each map has "default", for kinds that no run was seen of.
struct Calibration {
  template <class Terms>
  using Kinds = std::map<std::string, Terms, std::less<>>;

  Kinds<DeviceTerms> devices;
  Kinds<NetworkTerms> networks;
  Kinds<FrameworkTerms> frameworks;
};

// Only the defaults, at their priors.
Calibration prior_calibration();
// A term that a kind leaves out is the default kind's.
Calibration parse_calibration(const std::string& text, const std::string& file_name);
std::string format_calibration(const Calibration& calibration);
// fitted.toml and processor.toml, as they were when the program was built.
const Calibration& bundled_calibration();

}  // namespace keel
