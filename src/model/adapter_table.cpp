#include "model/adapter_table.h"

#include <algorithm>
#include <cmath>

namespace keel {
namespace {

Parameter adapter_parameter(const Parameter& adapted, std::string name) {
  return {.name = std::move(name),
          .layer = adapted.layer,
          .is_matrix = true,
          .is_adapter = true,
          .is_routing = adapted.is_routing};
}

HubPlace peft_place(const Part& part, std::string_view suffix, int64_t rows, int64_t columns) {
  return {std::string(kPeftPrefix) + part.module() + std::string(suffix), {rows, columns}};
}

// That of PEFT's uniform numbers.
double spread_of_a(const Part& adapted) { return 1 / std::sqrt(3.0 * static_cast<double>(adapted.columns)); }

void add_experts_low_rank(const AdapterSpec& adapter, const Parameter& adapted,
                          std::vector<Parameter>& table) {
  const Part& part = adapted.parts.front();
  const LoraTarget* target = adapter.find(part.module());
  if (target == nullptr) return;
  const int64_t ranks = part.hub.experts * target->rank;
  const auto add = [&](const char* suffix, int64_t each, int64_t columns, double spread,
                       const HubPlace& place) {
    Parameter& added = table.emplace_back(adapter_parameter(adapted, stem_of(adapted.name) + suffix));
    added.parts = {{added.name, part.hub.experts * each, columns, 0, spread, place, Sharding::kExperts,
                    Sharding::kWhole, each}};
  };
  HubPlace b = peft_place(part, kPeftB, part.head_dim, ranks);
  b.experts = part.hub.experts;
  b.has_experts_last = true;
  add(".lora_b", part.head_dim, target->rank, 0, b);
  add(".lora_a", target->rank, part.columns, spread_of_a(part),
      peft_place(part, kPeftA, ranks, part.columns));
}

void add_low_rank(const AdapterSpec& adapter, const Parameter& adapted, std::vector<Parameter>& table) {
  Parameter a = adapter_parameter(adapted, stem_of(adapted.name) + ".lora_a");
  for (const Part& part : adapted.parts) {
    const LoraTarget* target = adapter.find(part.module());
    if (target == nullptr) continue;
    const std::string stem = stem_of(part.name);
    if (part.hub.first_row == 0) {
      a.parts.push_back({stem + ".lora_a", target->rank, part.columns, 0, spread_of_a(part),
                         peft_place(part, kPeftA, target->rank, part.columns), Sharding::kLoraRank,
                         part.column_sharding, part.head_dim});
      table.push_back(adapter_parameter(adapted, stem + ".lora_b"));
    }
    HubPlace place = peft_place(part, kPeftB, part.hub.shape[part.hub.transposed ? 1 : 0], target->rank);
    place.first_row = part.hub.first_row;
    place.turn_rows = part.hub.turn_rows;
    place.period = part.hub.period;
    table.back().parts.push_back({stem + ".lora_b", part.rows, target->rank, 0, 0, place, part.row_sharding,
                                  Sharding::kLoraRank, part.head_dim});
  }
  if (!a.parts.empty()) table.push_back(std::move(a));
}

void add_tokens(const AdapterSpec& adapter, const Parameter& adapted, std::vector<Parameter>& table) {
  const Part& part = adapted.parts.front();
  if (adapter.tokens.empty() || (adapted.name != "embedding.weight" && adapted.name != "head.weight") ||
      adapter.find(part.module()) != nullptr)
    return;
  const int64_t count = std::ssize(adapter.tokens);
  Parameter& tokens = table.emplace_back(adapter_parameter(adapted, stem_of(adapted.name) + ".tokens"));
  tokens.parts.push_back({tokens.name, count, part.columns, 0, 0,
                          peft_place(part, kPeftTokens, count, part.columns), Sharding::kTokens});
}

template <class Test>
std::vector<std::string> modules_where(const ModelSpec& spec, Test test) {
  ModelSpec untied = without_adapter(spec);
  untied.tied = false;
  std::vector<std::string> modules;
  for (const Parameter& parameter : parameter_table(untied)) {
    if (!test(parameter)) continue;
    for (const Part& part : parameter.parts) {
      if (part.hub.first_row == 0) modules.push_back(part.module());
    }
  }
  return modules;
}

}  // namespace

const LoraTarget* AdapterSpec::find(const std::string& module) const {
  const auto found = std::ranges::find(targets, module, &LoraTarget::module);
  return found == targets.end() ? nullptr : &*found;
}

bool AdapterSpec::has_whole(const std::string& module) const { return std::ranges::count(whole, module) > 0; }

std::vector<Parameter> with_adapter(const ModelSpec& spec, std::vector<Parameter> plain) {
  if (!spec.adapter) return plain;
  std::vector<Parameter> table;
  for (const Parameter& parameter : plain) {
    const bool frozen = !spec.adapter->has_whole(parameter.parts.front().module());
    table.emplace_back(parameter).frozen = frozen;
    if (!frozen || !parameter.is_matrix) continue;
    (parameter.parts.front().hub.experts > 0 ? add_experts_low_rank : add_low_rank)(*spec.adapter, parameter,
                                                                                    table);
    add_tokens(*spec.adapter, parameter, table);
  }
  return table;
}

std::vector<std::string> linear_modules(const ModelSpec& spec) {
  return modules_where(spec, [](const Parameter& parameter) { return parameter.is_linear; });
}

std::vector<std::string> savable_modules(const ModelSpec& spec) {
  return modules_where(spec, [&](const Parameter& parameter) {
    const bool is_in_block = parameter.layer > 0 && parameter.layer < head_layer(spec);
    return parameter.name.ends_with(".weight") && !(is_in_block && parameter.is_matrix);
  });
}

std::map<std::string, std::string> parameter_modules(const ModelSpec& spec) {
  std::map<std::string, std::string> names;
  for (const Parameter& parameter : parameter_table(without_adapter(spec))) {
    const Part& part = parameter.parts.front();
    if (parameter.is_linear && (parameter.is_routing || part.hub.experts > 0))
      names[part.module()] = part.hub.name;
  }
  return names;
}

bool needs_own_head(const AdapterSpec& adapter, const ModelSpec& spec) {
  return adapter.find(spec.names.head) != nullptr || adapter.has_whole(spec.names.head) ||
         adapter.has_whole(embedding_module(spec));
}

ModelSpec without_adapter(ModelSpec spec) {
  spec.adapter.reset();
  return spec;
}

}  // namespace keel
