#include "run/run_record.h"

#include "base/error.h"
#include "base/hash.h"
#include "recipe/recipe.h"
#include "recipe/tables/train.h"

namespace keel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelRecord, from, revision, commit, dtype, config_hash, weights_hash)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredForm, separate_experts, transposed_experts, older_names)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ParentRecord, run, step)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunRecord, model, settings, data, steps, layout, micro_batch, device)

namespace {

constexpr int kRecordVersion = 2;

void describe_changed_keys(const Json& stored, const Json& now, std::string& lines) {
  Json all = stored;
  all.update(now);
  for (const auto& item : all.items()) {
    const Json before = stored.value(item.key(), Json());
    const Json after = now.value(item.key(), Json());
    const auto show = [](const Json& value) { return value.is_null() ? "not set" : json_line(value); };
    if (before != after)
      lines += fmt::format("  {}: was {}, is now {}\n", item.key(), show(before), show(after));
  }
}

}  // namespace

std::string config_hash(const Path& folder) {
  return content_hash(nlohmann::json(read_json_object(folder / "config.json")).dump());
}

std::optional<RunRecord> read_run_record(const RunFolder& run) {
  if (!run.holds_run()) return {};
  const Json document = read_json_object(run.record());
  check_format_version(document, kRecordVersion, run.record());
  try {
    auto record = document.get<RunRecord>();
    if (document.contains("parent")) record.parent = document["parent"].get<ParentRecord>();
    if (document.at("version") == 1) return record;
    record.model.weights_checksum = document.at("model").at("weights_checksum");
    if (document["model"].contains("form")) record.model.form = document["model"]["form"].get<StoredForm>();
    record.start = data_position_from_json(document.at("start"));
    record.data_version = document.at("data_version");
    return record;
  } catch (const std::exception& error) {
    refuse("{} is damaged ({}); restore it from a copy", run.record(), error.what());
  }
}

void write_run_record(const RunFolder& run, const RunRecord& record) {
  Json document = {{"version", kRecordVersion}};
  document.update(record);
  if (record.parent) document["parent"] = *record.parent;
  document["model"]["weights_checksum"] = record.model.weights_checksum;
  if (record.model.form) document["model"]["form"] = *record.model.form;
  document["data_version"] = record.data_version;
  document["start"] = to_json(record.start.value());
  write_json_atomic(run.record(), document);
}

Precision kept_precision(const Recipe& recipe) {
  const RunFolder run(recipe.out);
  if (recipe.train->precision != Precision::kAuto || !run.has_begun()) return recipe.train->precision;
  const Json kept = read_run_record(run).value().settings.value("train.precision", Json());
  return kept == precision_name(Precision::kBf16) ? Precision::kBf16 : Precision::kFp32;
}

std::string describe_differences(const RunRecord& stored, const RunRecord& now) {
  std::string lines;
  const bool same_config = stored.model.config_hash == now.model.config_hash;
  const std::string& checksum = stored.model.weights_checksum;
  if (!same_config || stored.model.weights_hash != now.model.weights_hash ||
      (!checksum.empty() && checksum != now.model.weights_checksum)) {
    lines += fmt::format("  model.from: was \"{}\", is now \"{}\", with {}\n", stored.model.from,
                         now.model.from, same_config ? "other initial weights" : "another config.json");
  }
  describe_changed_keys(stored.settings, now.settings, lines);
  describe_changed_keys(stored.data, now.data, lines);
  return lines;
}

}  // namespace keel
