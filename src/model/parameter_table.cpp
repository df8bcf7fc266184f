#include "model/parameter_table.h"

#include <fmt/format.h>

#include "model/adapter_table.h"

namespace keel {
namespace {

struct Side {
  int64_t size = 0;
  Extent extent = Extent::kWhole;
};

// One module of a family, to be fused with others.
struct Module {
  std::string name;
  std::string hub_name;
  Side rows;
};

// Adds parameters of one layer that share a prefix.
struct Scope {
  const ModelSpec& spec;
  std::vector<Parameter>& table;
  int64_t layer;
  std::string prefix;
  std::string hub_prefix;
  bool transposed = false;

  void linear(const std::string& name, const std::vector<Module>& modules, Side columns, double init_std,
              bool bias = false) const {
    add(name, ".weight", modules, columns, 0, init_std);
    if (bias) add(name, ".bias", modules, {}, 0, 0);
  }

  void linear(const Module& module, Side columns, double init_std, bool bias = false) const {
    linear(module.name, {module}, columns, init_std, bias);
  }

  void norm(const Module& module) const {
    add(module.name, ".weight", {module}, {}, 1, 0);
    if (spec.norm == NormKind::kLayer) add(module.name, ".bias", {module}, {}, 0, 0);
  }

  // A vector has 0 columns here.
  void add(const std::string& name, const char* suffix, const std::vector<Module>& modules, Side columns,
           double init_mean, double init_std) const {
    Parameter parameter{.name = prefix + name + suffix, .layer = layer, .is_matrix = columns.size > 0};
    for (const Module& module : modules) {
      HubPlace hub{.name = hub_prefix + module.hub_name + suffix,
                   .transposed = transposed && parameter.is_matrix};
      int64_t stored_rows = 0;
      for (const Module& other : modules) {
        if (&other == &module) hub.first_row = stored_rows;
        if (other.hub_name == module.hub_name) stored_rows += other.rows.size;
      }
      hub.shape = {stored_rows};
      if (parameter.is_matrix)
        hub.shape.insert(hub.transposed ? hub.shape.begin() : hub.shape.end(), columns.size);
      parameter.parts.push_back({prefix + module.name + suffix, module.rows.size,
                                 std::max<int64_t>(columns.size, 1), init_mean, init_std, hub,
                                 module.rows.extent, columns.extent});
    }
    table.push_back(std::move(parameter));
  }
};

void add_block(const ModelSpec& spec, const Scope& block) {
  const HubNames& names = spec.names;
  const Side hidden{spec.hidden_size};
  const Side queries{spec.heads * spec.head_dim, Extent::kQueryHeads};
  const Side keys{spec.kv_heads * spec.head_dim, Extent::kKeyValueHeads};
  const Side mlp{spec.mlp_size, Extent::kMlp};
  block.norm({"attention_norm", names.attention_norm, hidden});
  block.linear("qkv",
               {{"query", names.query, queries}, {"key", names.key, keys}, {"value", names.value, keys}},
               hidden, spec.init_std, spec.qkv_bias);
  if (spec.qk_norm) {
    block.norm({"query_norm", names.query_norm, {spec.head_dim, Extent::kOneHead}});
    block.norm({"key_norm", names.key_norm, {spec.head_dim, Extent::kOneHead}});
  }
  block.linear({"out", names.out, hidden}, queries, spec.branch_init_std, spec.out_bias);

  block.norm({"mlp_norm", names.mlp_norm, hidden});
  std::vector<Module> widening = {{"up", names.up, mlp}};
  if (spec.gated) widening.insert(widening.begin(), {"gate", names.gate, mlp});
  block.linear("widen", widening, hidden, spec.init_std, spec.mlp_bias);
  block.linear({"down", names.down, hidden}, mlp, spec.branch_init_std, spec.mlp_bias);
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
  const Side hidden{spec.hidden_size};
  const Side vocabulary{spec.vocab_size, Extent::kVocabulary};
  const Scope first{spec, table, 0, "", names.prefix};
  first.linear({"embedding", names.embedding, vocabulary}, hidden, spec.init_std);
  if (!spec.rope) first.linear({"positions", names.positions, {spec.context}}, hidden, spec.init_std);
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i) {
    add_block(spec, {spec, table, i + 1, fmt::format("blocks.{}.", i),
                     fmt::format("{}{}.{}.", names.prefix, names.blocks, i), names.transposed});
  }
  Scope{spec, table, head_layer(spec), "", names.prefix}.norm({"final_norm", names.final_norm, hidden});
  if (!spec.tied)
    Scope{spec, table, head_layer(spec)}.linear({"head", names.head, vocabulary}, hidden, spec.init_std);
  return with_adapter(spec, table);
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

std::vector<Part> trained_parts(const ModelSpec& spec) {
  std::vector<Part> parts;
  for (const Parameter& parameter : parameter_table(spec)) {
    if (!parameter.frozen) parts.insert(parts.end(), parameter.parts.begin(), parameter.parts.end());
  }
  return parts;
}

int64_t count_trained(const ModelSpec& spec) {
  int64_t total = 0;
  for (const Part& part : trained_parts(spec)) total += part.rows * part.columns;
  return total;
}

double training_flops_per_token(const ModelSpec& spec, int64_t seq_len) {
  // Each multiplication comes with an addition, once forward and twice backward.
  constexpr double kFlopsPerProduct = 6;
  const int64_t attention_width = 2 * (spec.heads + spec.kv_heads) * spec.head_dim;
  const int64_t mlp_width = (spec.gated ? 3 : 2) * spec.mlp_size;
  const auto block = static_cast<double>((attention_width + mlp_width) * spec.hidden_size) +
                     2.0 * static_cast<double>(seq_len * spec.heads * spec.head_dim);
  const double products = block * static_cast<double>(spec.blocks.size()) +
                          static_cast<double>(spec.vocab_size * spec.hidden_size);
  if (!spec.adapter) return kFlopsPerProduct * products;

  // A frozen matrix has no gradient of its own, which saves one of its three products.
  double change = 0;
  for (const Parameter& parameter : parameter_table(spec)) {
    const bool is_product =
        parameter.is_matrix && (parameter.layer > 0 || (spec.tied && parameter.name == "embedding.weight"));
    if (is_product && parameter.frozen) change -= static_cast<double>(parameter.size()) / 3;
    if (is_product && parameter.is_adapter) change += static_cast<double>(parameter.size());
  }
  return kFlopsPerProduct * (products + change);
}

}  // namespace keel
