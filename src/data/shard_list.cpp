#include "data/shard_list.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "data/sidecar.h"

namespace keel {

constexpr int kListVersion = 1;

// The keys before the counts.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShardList, key, tokenizer_hash, inputs, shards)

std::optional<ShardList> read_shard_list(const Path& folder) {
  const Path path = folder / kShardListName;
  if (!fs::exists(path)) return std::nullopt;
  const Json value = read_json_object(path);
  check_format_version(value, kListVersion, path);
  ShardList list;
  try {
    value.get_to(list);
    value.at("remarks").get_to(list.notes);
    list.counts = text_counts_from_json(value);
  } catch (const Json::exception& error) {
    refuse("{}: is damaged ({}); copy the folder again, or prepare into a new one", path, error.what());
  }
  for (const std::string& name : list.shards) {
    if (!name.empty() && name.find_first_of(std::string_view("/\0", 2)) == std::string::npos) continue;
    refuse("{}: lists \"{}\", which is not a name in this folder; prepare into a new one", path, name);
  }
  return list;
}

void write_shard_list(const Path& folder, const ShardList& list) {
  Json value = {{"version", kListVersion}};
  value.update(list);
  value.update(to_json(list.counts));
  value["remarks"] = list.notes;
  write_json_atomic(folder / kShardListName, value);
}

std::vector<Path> shards_in_folder(const Path& folder) {
  std::vector<Path> prefixes;
  if (const std::optional<ShardList> list = read_shard_list(folder)) {
    for (const std::string& name : list->shards) prefixes.push_back(folder / name);
    return prefixes;
  }
  if (fs::exists(folder / kUnfinishedName)) {
    refuse("{}: keel prepare has not finished writing this folder; run that command again", folder);
  }
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    const Path& file = entry.path();
    const bool hidden = file.filename().native().starts_with('.');
    if (!hidden && file.extension() == kIndexSuffix) prefixes.push_back(Path(file).replace_extension());
  }
  std::ranges::sort(prefixes);
  return prefixes;
}

bool is_keel_output(const Path& file) {
  if (file.filename() == kShardListName) return true;
  return std::ranges::any_of(kShardSuffixes, [&](std::string_view suffix) {
    const std::string& name = file.native();
    return name.ends_with(suffix) &&
           fs::exists(with_suffix(name.substr(0, name.size() - suffix.size()), kSidecarSuffix));
  });
}

}  // namespace keel
