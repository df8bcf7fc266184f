#include "plan/cost/terms.h"

#include <fmt/format.h>

#include <array>
#include <vector>

#include "recipe/table_reader.h"

namespace keel {
namespace {

template <class Terms>
Terms priors() {
  Terms terms{};
  for (const TermRule<Terms>& rule : term_rules(terms)) terms.*rule.member = rule.prior;
  return terms;
}

template <class Terms>
void read_kinds(const Setting& root, const std::string& section, Calibration::Kinds<Terms>& kinds) {
  const TableReader tables = TableReader(root).table(section);
  if (root.find(section) == nullptr) return;
  for (const Setting& item : root.find(section)->items) {
    const TableReader table = tables.table(item.key);
    Terms terms = kinds.at(kinds.contains(item.key) ? item.key : "default");
    for (const TermRule<Terms>& rule : term_rules(terms)) {
      const Bounds range = {.lowest = 0, .highest = rule.is_share() ? 1 : 1e6, .above = true};
      terms.*rule.member = table.number(rule.name, range).value_or(terms.*rule.member);
    }
    kinds[item.key] = terms;
  }
}

template <class Terms>
std::string format_kinds(std::string_view section, const Calibration::Kinds<Terms>& kinds) {
  std::string text;
  for (const bool is_default : {true, false}) {
    for (const auto& [name, terms] : kinds) {
      if ((name == "default") != is_default) continue;
      text += fmt::format("\n[{}.{}]\n", section, name);
      for (const TermRule<Terms>& rule : term_rules(terms)) {
        const std::string value = fmt::format("{:.4g}", terms.*rule.member);
        if (is_default || !kinds.contains("default") ||
            value != fmt::format("{:.4g}", kinds.at("default").*rule.member)) {
          text += fmt::format("{} = {}\n", rule.name, value);
        }
      }
    }
  }
  return text;
}

void read_into(const std::string& text, const std::string& file_name, Calibration& calibration) {
  const Setting root = parse_toml(decode_recipe(text, file_name), file_name);
  TableReader(root).integer("version", 1, 1);
  read_kinds(root, "device", calibration.devices);
  read_kinds(root, "network", calibration.networks);
  read_kinds(root, "framework", calibration.frameworks);
}

}  // namespace

#define KEEL_TERM(name, ...) \
  Rule { #name, &Terms::name, __VA_ARGS__ }

std::span<const TermRule<DeviceTerms>> term_rules(const DeviceTerms&) {
  using Terms = DeviceTerms;
  using Rule = TermRule<Terms>;
  static constexpr std::array kRules = {
      KEEL_TERM(matmul, 0.92, 0.08, 0.1),
      KEEL_TERM(operand_traffic, 0.3, 0.7, 0.3),
      KEEL_TERM(wave_loss, 0.4, 0.7, 0.3, Rule::kTimeShare),
      KEEL_TERM(fp8_gain, 0.9, 0.1, 0.1),
      KEEL_TERM(attention, 0.75, 0.07, 0.1),
      KEEL_TERM(attention_ramp, 250, 0.25, 0.15),
      KEEL_TERM(narrow_heads, 1.15, 0.1, 0.05),
      KEEL_TERM(bandwidth, 0.8, 0.05, 0.05),
      KEEL_TERM(kernel_seconds, 4e-6, 0.5, 0.2),
      KEEL_TERM(link, 0.75, 0.05, 0.05),
      KEEL_TERM(link_seconds, 3e-6, 0.2, 0.1),
  };
  return kRules;
}

std::span<const TermRule<NetworkTerms>> term_rules(const NetworkTerms&) {
  using Terms = NetworkTerms;
  using Rule = TermRule<Terms>;
  static constexpr std::array kRules = {
      KEEL_TERM(efficiency, 0.8, 0.7, 0.5, Rule::kTimeShare),
      KEEL_TERM(step_seconds, 3e-6, 0.4, 0.5),
      KEEL_TERM(hop_seconds, 1e-5, 0.4, 0.5),
      KEEL_TERM(congestion, 0.05, 0.7, 0.5),
  };
  return kRules;
}

std::span<const TermRule<FrameworkTerms>> term_rules(const FrameworkTerms&) {
  using Terms = FrameworkTerms;
  using Rule = TermRule<Terms>;
  static constexpr std::array kRules = {
      KEEL_TERM(matmul, 1, 0.01, 0.03),
      KEEL_TERM(recent_matmul, 1, 0.01, 0.04),
      KEEL_TERM(attention, 1, 0.01, 0.15),
      KEEL_TERM(recent_attention, 1, 0.01, 0.25),
      KEEL_TERM(pointwise, 1.5, 0.3, 0.4),
      KEEL_TERM(score_bytes, 18, 0.3, 0.25),
      KEEL_TERM(short_scores, 0.9, 0.2, 0.2),
      KEEL_TERM(unfused_scores, 2.5, 0.4, 0.2),
      KEEL_TERM(misaligned, 3, 0.5, 0.2),
      KEEL_TERM(ragged_head, 1, 0.01, 0.9),
      KEEL_TERM(logit_bytes, 24, 0.4, 0.5),
      KEEL_TERM(cast_bytes, 5, 0.4, 0.5),
      KEEL_TERM(accumulate_bytes, 6, 0.4, 0.6),
      KEEL_TERM(optimizer_bytes, 45, 0.3, 0.5),
      KEEL_TERM(block_seconds, 1.5e-3, 0.4, 0.5),
      KEEL_TERM(tensor_seconds, 4e-4, 0.5, 0.8),
      KEEL_TERM(rank_seconds, 1e-5, 0.5, 1.5),
      KEEL_TERM(pipelined_rank_seconds, 1e-5, 0.3, 1.5),
      KEEL_TERM(spanning_seconds, 3e-4, 0.3, 1.5),
      KEEL_TERM(unfused_seconds, 5e-4, 0.5, 0.5),
      KEEL_TERM(host_exposed, 0.05, 0.5, 1.0, Rule::kTimeShare),
      KEEL_TERM(host_sharpness, 12, 0.3, 0.3),
      KEEL_TERM(stalled_bubble, 1, 0.01, 0.7),
      KEEL_TERM(micro_batch_seconds, 1e-3, 0.5, 0.8),
      KEEL_TERM(step_seconds, 1e-2, 0.5, 0.8),
      KEEL_TERM(network, 1, 0.01, 0.15),
      KEEL_TERM(latency, 1, 0.01, 0.8),
      KEEL_TERM(link, 1, 0.01, 0.1),
      KEEL_TERM(link_latency, 1, 0.01, 0.6),
      KEEL_TERM(stragglers, 0.004, 0.25, 0.2),
      KEEL_TERM(unstated_network, 1, 0.01, 0.3),
      KEEL_TERM(tensor_exposed, 0.7, 0.5, 1.0, Rule::kTimeShare),
      KEEL_TERM(context_exposed, 0.4, 0.7, 1.0, Rule::kTimeShare),
      KEEL_TERM(pipeline_exposed, 0.6, 0.7, 1.0, Rule::kTimeShare),
      KEEL_TERM(sum_exposed, 0.4, 0.7, 1.5, Rule::kTimeShare),
      KEEL_TERM(data_exposed, 0.5, 0.7, 1.5, Rule::kTimeShare),
      KEEL_TERM(sharded_exposed, 0.2, 0.5, 0.7, Rule::kTimeShare),
      KEEL_TERM(exchange_seconds, 1e-4, 0.7, 1.0),
      KEEL_TERM(pipelined_sum, 1, 0.01, 0.4),
      KEEL_TERM(gather_factor, 1, 0.05, 0.5),
      KEEL_TERM(narrow_gradients, 0.3, 0.7, 1.5, Rule::kMemoryShare),
      KEEL_TERM(replica_bytes, 0.5, 0.5, 1.0, Rule::kMemory),
      KEEL_TERM(state_factor, 1, 0.02, 0.1, Rule::kMemory),
      KEEL_TERM(kept_factor, 1.05, 0.05, 0.2, Rule::kMemory),
      KEEL_TERM(working_factor, 1, 0.3, 0.5, Rule::kMemory),
      KEEL_TERM(kept_logit_bytes, 6, 0.3, 0.4, Rule::kMemory),
      KEEL_TERM(base_gib, 1.5, 0.4, 0.8, Rule::kMemory),
      KEEL_TERM(cached_factor, 1.15, 0.1, 0.15, Rule::kMemory),
      KEEL_TERM(cached_streams, 0.3, 0.5, 1.0, Rule::kMemory),
      KEEL_TERM(usable, 0.95, 0.3, 0.7, Rule::kMemoryShare),
  };
  return kRules;
}

Calibration prior_calibration() {
  return {{{"default", priors<DeviceTerms>()}},
          {{"default", priors<NetworkTerms>()}},
          {{"default", priors<FrameworkTerms>()}}};
}

Calibration parse_calibration(const std::string& text, const std::string& file_name) {
  Calibration calibration = prior_calibration();
  read_into(text, file_name, calibration);
  return calibration;
}

std::string format_calibration(const Calibration& calibration) {
  return "# Written by keel-fit. terms.h says what each term means; one that a kind leaves out is the "
         "default's.\n"
         "version = 1\n" +
         format_kinds("device", calibration.devices) + format_kinds("network", calibration.networks) +
         format_kinds("framework", calibration.frameworks);
}

const Calibration& bundled_calibration() {
  static const Calibration bundled = [] {
    const std::vector<std::pair<std::string, std::string>> files = {
#include "bundled_terms.inc"
    };
    Calibration calibration = prior_calibration();
    for (const auto& [name, text] : files) read_into(text, name, calibration);
    return calibration;
  }();
  return bundled;
}

}  // namespace keel
