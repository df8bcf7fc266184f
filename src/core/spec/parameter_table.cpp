#include "core/spec/parameter_table.h"

#include <fmt/format.h>

namespace keel {
namespace {

// One module of a family, to be fused with others.
struct Module {
  std::string name;
  std::string hub_name;
  int64_t rows;
};

// Adds the parameters that share a prefix, such as a block's.
class Scope {
 public:
  Scope(const ModelSpec& spec, std::vector<Parameter>& table, std::string prefix, std::string hub_prefix,
        bool transposed = false)
      : spec_(spec),
        table_(table),
        prefix_(std::move(prefix)),
        hub_prefix_(std::move(hub_prefix)),
        transposed_(transposed) {}

  void linear(const std::string& name, const std::vector<Module>& modules, int64_t columns, double init_std,
              bool bias = false) {
    add(name, ".weight", modules, columns, 0, init_std);
    if (bias) add(name, ".bias", modules, 0, 0, 0);
  }

  void linear(const Module& module, int64_t columns, double init_std, bool bias = false) {
    linear(module.name, {module}, columns, init_std, bias);
  }

  void norm(const Module& module) {
    add(module.name, ".weight", {module}, 0, 1, 0);
    if (spec_.norm == NormKind::kLayer) add(module.name, ".bias", {module}, 0, 0, 0);
  }

 private:
  // A vector has 0 columns here.
  void add(const std::string& name, const char* suffix, const std::vector<Module>& modules, int64_t columns,
           double init_mean, double init_std) {
    Parameter parameter{.name = prefix_ + name + suffix, .is_matrix = columns > 0};
    for (const Module& module : modules) {
      HubPlace hub{.name = hub_prefix_ + module.hub_name + suffix, .transposed = transposed_ && columns > 0};
      int64_t stored_rows = 0;
      for (const Module& other : modules) {
        if (&other == &module) hub.first_row = stored_rows;
        if (other.hub_name == module.hub_name) stored_rows += other.rows;
      }
      hub.shape = {stored_rows};
      if (columns > 0) hub.shape.insert(hub.transposed ? hub.shape.begin() : hub.shape.end(), columns);
      parameter.parts.push_back({prefix_ + module.name + suffix, module.rows, std::max<int64_t>(columns, 1),
                                 init_mean, init_std, hub});
    }
    table_.push_back(std::move(parameter));
  }

  const ModelSpec& spec_;
  std::vector<Parameter>& table_;
  std::string prefix_;
  std::string hub_prefix_;
  bool transposed_;
};

void add_block(const ModelSpec& spec, Scope block) {
  const HubNames& names = spec.names;
  const int64_t hidden = spec.hidden_size;
  const int64_t query_size = spec.heads * spec.head_dim;
  const int64_t key_size = spec.kv_heads * spec.head_dim;
  block.norm({"attention_norm", names.attention_norm, hidden});
  block.linear(
      "qkv",
      {{"query", names.query, query_size}, {"key", names.key, key_size}, {"value", names.value, key_size}},
      hidden, spec.init_std, spec.qkv_bias);
  if (spec.qk_norm) {
    block.norm({"query_norm", names.query_norm, spec.head_dim});
    block.norm({"key_norm", names.key_norm, spec.head_dim});
  }
  block.linear({"out", names.out, hidden}, query_size, spec.branch_init_std, spec.out_bias);

  block.norm({"mlp_norm", names.mlp_norm, hidden});
  std::vector<Module> widening = {{"up", names.up, spec.mlp_size}};
  if (spec.gated) widening.insert(widening.begin(), {"gate", names.gate, spec.mlp_size});
  block.linear("widen", widening, hidden, spec.init_std, spec.mlp_bias);
  block.linear({"down", names.down, hidden}, spec.mlp_size, spec.branch_init_std, spec.mlp_bias);
}

}  // namespace

int64_t Parameter::rows() const {
  int64_t total = 0;
  for (const Part& part : parts) total += part.rows;
  return total;
}

std::vector<Parameter> parameter_table(const ModelSpec& spec) {
  const HubNames& names = spec.names;
  std::vector<Parameter> table;
  Scope body(spec, table, "", names.prefix);
  body.linear({"embedding", names.embedding, spec.vocab_size}, spec.hidden_size, spec.init_std);
  if (!spec.rope) body.linear({"positions", names.positions, spec.context}, spec.hidden_size, spec.init_std);
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    add_block(spec, Scope(spec, table, fmt::format("blocks.{}.", i),
                          fmt::format("{}{}.{}.", names.prefix, names.blocks, i), names.transposed));
  }
  body.norm({"final_norm", names.final_norm, spec.hidden_size});
  if (!spec.tied)
    Scope(spec, table, "", "").linear({"head", names.head, spec.vocab_size}, spec.hidden_size, spec.init_std);
  return table;
}

std::vector<Part> all_parts(const ModelSpec& spec) {
  std::vector<Part> parts;
  for (const Parameter& parameter : parameter_table(spec)) {
    parts.insert(parts.end(), parameter.parts.begin(), parameter.parts.end());
  }
  return parts;
}

int64_t count_parameters(const ModelSpec& spec) {
  int64_t total = 0;
  for (const Parameter& parameter : parameter_table(spec)) total += parameter.size();
  return total;
}

double training_flops_per_token(const ModelSpec& spec, int64_t seq_len) {
  // Each multiplication comes with an addition, once forward and twice backward.
  constexpr double kFlopsPerProduct = 6;
  const int64_t attention_width = 2 * (spec.heads + spec.kv_heads) * spec.head_dim;
  const int64_t mlp_width = (spec.gated ? 3 : 2) * spec.mlp_size;
  const auto block = static_cast<double>((attention_width + mlp_width) * spec.hidden_size) +
                     2.0 * static_cast<double>(seq_len * spec.heads * spec.head_dim);
  return kFlopsPerProduct * (block * static_cast<double>(spec.blocks.size()) +
                             static_cast<double>(spec.vocab_size * spec.hidden_size));
}

}  // namespace keel
