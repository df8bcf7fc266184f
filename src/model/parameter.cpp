#include "model/parameter.h"

namespace keel {

int64_t Parameter::rows() const {
  int64_t total = 0;
  for (const Part& part : parts) total += part.rows;
  return total;
}

void ParameterList::add_linear(const std::string& name, const std::vector<Output>& outputs, Dim columns,
                               bool bias, int64_t turn_rows) {
  add(name, ".weight", outputs, columns, 0, init_std, turn_rows).is_linear = true;
  if (bias) add(name, ".bias", outputs, {}, 0, 0, turn_rows);
}

void ParameterList::add_output_linear(const Output& output, Dim columns, bool bias) {
  add(output.name, ".weight", {output}, columns, 0, output_init_std).is_linear = true;
  if (bias) add(output.name, ".bias", {output}, {}, 0, 0);
}

void ParameterList::add_norm(const std::string& name, const NormSpec& norm, Dim rows) {
  add(name, ".weight", {{name, norm.module, rows}}, {}, norm.is_zero_centered ? 0 : 1, 0);
  if (norm.kind == NormKind::kLayer) add(name, ".bias", {{name, norm.module, rows}}, {}, 0, 0);
}

Parameter& ParameterList::add_table(const std::string& name, const std::vector<Output>& outputs,
                                    Dim columns) {
  return add(name, ".weight", outputs, columns, 0, init_std);
}

Part& ParameterList::add_experts(const Output& output, int64_t columns, double spread) {
  Parameter& parameter = add(output.name, "", {output}, {columns}, 0, spread);
  parameter.is_linear = parameter.is_matrix;
  Part& part = parameter.parts.front();
  part.hub.experts = output.rows.heads();
  part.hub.shape = {part.hub.experts, output.rows.head_dim};
  if (parameter.is_matrix) part.hub.shape.push_back(columns);
  return part;
}

Parameter& ParameterList::add_vector(const std::string& name, const std::vector<Output>& outputs) {
  return add(name, "", outputs, {}, 0, 0);
}

Parameter& ParameterList::add(const std::string& name, const char* suffix, const std::vector<Output>& outputs,
                              Dim columns, double mean, double spread, int64_t turn_rows) {
  Parameter parameter{.name = prefix + name + suffix, .layer = layer, .is_matrix = columns.size > 0};
  for (const Output& output : outputs) {
    HubPlace hub{.name = hub_prefix + output.module + suffix,
                 .transposed = transposed && parameter.is_matrix};
    int64_t stored_rows = 0;
    for (const Output& other : outputs) {
      if (&other == &output) hub.first_row = stored_rows;
      if (other.module == output.module) stored_rows += other.rows.size;
    }
    if (turn_rows > 0 && stored_rows > output.rows.size) {
      hub.first_row = hub.first_row / output.rows.size * turn_rows;
      hub.turn_rows = turn_rows;
      hub.period = stored_rows / output.rows.size * turn_rows;
    }
    hub.shape = {stored_rows};
    if (parameter.is_matrix)
      hub.shape.insert(hub.transposed ? hub.shape.begin() : hub.shape.end(), columns.size);
    parameter.parts.push_back({prefix + output.name + suffix, output.rows.size,
                               std::max<int64_t>(columns.size, 1), mean, spread, hub, output.rows.sharding,
                               columns.sharding, std::max(output.rows.head_dim, columns.head_dim)});
  }
  return parameters.emplace_back(std::move(parameter));
}

}  // namespace keel
