#include "data/sidecar.h"

#include "base/error.h"
#include "base/json.h"
#include "data/buffered_file.h"

namespace keel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ReaderNote, text, first_file, files)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Sidecar::File, bytes, hash)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Sidecar, tokenizer_hash, eos, key)  // the keys before the counts

// Text keeps the first version. Dialogues have the second, which a reader that knows of no mask refuses.
constexpr int kTextSidecarVersion = 1;
constexpr int kSidecarVersion = 2;

uint64_t hash_ids(std::span<const TokenId> ids) { return hash64(bytes_of(ids)); }

Json to_json(const Sidecar& sidecar) {
  Json value = {{"version", sidecar.chat_hash.empty() ? kTextSidecarVersion : kSidecarVersion}};
  value.update(sidecar);
  if (!sidecar.chat_hash.empty()) value["chat_hash"] = sidecar.chat_hash;
  value.update(to_json(sidecar.counts));
  value["splits"] = sidecar.splits;
  value["remarks"] = sidecar.notes;
  for (size_t i = 0; i < sidecar.files.size(); ++i) value["files"][kShardSuffixes[i]] = sidecar.files[i];
  return value;
}

Sidecar read_sidecar(const Path& prefix) {
  const Path path = with_suffix(prefix, kSidecarSuffix);
  const Json value = read_json_object(path);
  check_format_version(value, kSidecarVersion, path);
  try {
    auto sidecar = value.get<Sidecar>();
    sidecar.counts = text_counts_from_json(value);
    value.at("splits").get_to(sidecar.splits);
    value.at("remarks").get_to(sidecar.notes);
    const bool has_dialogues = value.at("version") > kTextSidecarVersion;
    if (has_dialogues) value.at("chat_hash").get_to(sidecar.chat_hash);
    for (const std::string_view suffix : std::span(kShardSuffixes).first(has_dialogues ? 4 : 3))
      sidecar.files.push_back(value.at("files").at(suffix).get<Sidecar::File>());
    return sidecar;
  } catch (const Json::exception& error) {
    refuse("{}: is damaged ({}); copy or prepare the shard again", path, error.what());
  }
}

void check_shard_files(const Path& prefix, const Sidecar& sidecar, bool thorough) {
  for (size_t i = 0; i < sidecar.files.size(); ++i) {
    const Path path = with_suffix(prefix, kShardSuffixes[i]);
    // The records can be made again from the tokens, so a copy of a shard of text may go without them.
    if (kShardSuffixes[i] == kRecordsSuffix && sidecar.chat_hash.empty() && !fs::exists(path)) continue;
    const int64_t bytes = InputFile(path).size();
    if (bytes != sidecar.files[i].bytes) {
      refuse(
          "{}: has {} bytes, and had {} when it was written; the shard is truncated or damaged, so copy or "
          "prepare it again",
          path, bytes, sidecar.files[i].bytes);
    }
    if (thorough && file_content_hash(path) != sidecar.files[i].hash) {
      refuse("{}: no longer matches its checksum; the shard is damaged, so copy or prepare it again", path);
    }
  }
}

std::optional<Sidecar> find_intact_shard(const Path& prefix, bool thorough) {
  if (!fs::exists(with_suffix(prefix, kRecordsSuffix))) return std::nullopt;
  try {
    Sidecar sidecar = read_sidecar(prefix);
    check_shard_files(prefix, sidecar, thorough);
    return sidecar;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace keel
