#include "data/dataset.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <utility>

#include "data/buffered_file.h"

namespace keel {
namespace {

// Passes each record with the value of its split field, or "".
template <class Take>
void for_each_document(const Dataset& dataset, Take&& take) {
  const std::string no_split;
  for (const DatasetShard& shard : dataset.shards) {
    for_each_stored<DocumentRecord>(shard.records, [&](const DocumentRecord& record) {
      if (record.tokens > 0)
        take(record, record.split < shard.splits.size() ? shard.splits[record.split] : no_split);
    });
  }
}

// The hashes of the groups that hold the lowest documents of each value of the split field, sorted.
std::vector<uint64_t> find_lowest_groups(const Dataset& dataset) {
  const int64_t count = dataset.hold_out.documents;
  // Copies of a document count once.
  std::map<std::string, std::set<std::pair<uint64_t, uint64_t>>> by_split;
  for_each_document(dataset, [&](const DocumentRecord& record, const std::string& split) {
    auto& lowest = by_split[split];
    if (std::ssize(lowest) == count && record.group_hash > lowest.rbegin()->first) return;
    lowest.emplace(record.group_hash, record.text_hash);
    if (std::ssize(lowest) > count) lowest.erase(std::prev(lowest.end()));
  });
  std::vector<uint64_t> groups;
  for (const auto& [split, lowest] : by_split) {
    for (const auto& [group, text] : lowest) groups.push_back(group);
  }
  std::ranges::sort(groups);
  return groups;
}

}  // namespace

DatasetShard dataset_shard(const Path& prefix, const Sidecar& sidecar) {
  std::string hashes;
  for (const Sidecar::File& file : sidecar.files) hashes += file.hash;
  return {.prefix = prefix,
          .key = content_hash(hashes),
          .records = with_suffix(prefix, kRecordsSuffix),
          .splits = sidecar.splits};
}

std::vector<Path> record_files(const std::vector<DatasetShard>& shards) {
  std::vector<Path> files;
  for (const DatasetShard& shard : shards) {
    if (!shard.records.empty()) files.push_back(shard.records);
  }
  return files;
}

std::vector<uint64_t> find_held_out(const Dataset& dataset) {
  std::vector<uint64_t> hashes;
  const HoldOut& rule = dataset.hold_out;
  if (!rule.any()) return hashes;
  const auto threshold = static_cast<uint64_t>(rule.share * 0x1p64);
  const std::vector<uint64_t> groups =
      rule.documents > 0 ? find_lowest_groups(dataset) : std::vector<uint64_t>();
  for_each_document(dataset, [&](const DocumentRecord& record, const std::string& /*split*/) {
    if (rule.all || record.group_hash < threshold || std::ranges::binary_search(groups, record.group_hash)) {
      hashes.push_back(record.overlap_hash);
    }
  });
  std::ranges::sort(hashes);
  return hashes;
}

std::string safe_name(std::string_view value) {
  constexpr size_t kLongest = 80;
  constexpr size_t kHashDigits = 16;
  std::string name;
  for (const char c : value) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = std::isalnum(byte) != 0 || c == '-' || c == '_' || byte >= 0x80;
    name += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  if (name.size() <= kLongest) return name;
  size_t kept = kLongest - kHashDigits - 1;
  while (kept > 0 && (name[kept] & 0xC0) == 0x80) --kept;
  return fmt::format("{}+{:016x}", name.substr(0, kept), hash64(value));
}

}  // namespace keel
