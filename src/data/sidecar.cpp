#include "data/sidecar.h"

#include "base/error.h"
#include "base/json.h"
#include "data/buffered_file.h"

namespace keel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ReaderNote, text, first_file, files)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Sidecar::File, bytes, hash)

namespace {

// Text keeps the first version. Dialogues have the second, which a reader that knows of no mask refuses.
constexpr int kTextVersion = 1;
constexpr int kVersion = 2;

Sidecar sidecar_from_json(const Json& value) {
  Sidecar sidecar;
  value.at("tokenizer_hash").get_to(sidecar.tokenizer_hash);
  value.at("eos").get_to(sidecar.eos);
  value.at("key").get_to(sidecar.key);
  sidecar.counts = text_counts_from_json(value);
  value.at("splits").get_to(sidecar.splits);
  value.at("remarks").get_to(sidecar.notes);
  const bool has_dialogues = value.at("version") > kTextVersion;
  if (has_dialogues) value.at("chat_hash").get_to(sidecar.chat_hash);
  sidecar.files.resize(has_dialogues ? 4 : 3);
  for (size_t i = 0; i < sidecar.files.size(); ++i)
    value.at("files").at(kShardSuffixes[i]).get_to(sidecar.files[i]);
  return sidecar;
}

}  // namespace

uint64_t hash_ids(std::span<const TokenId> ids) { return hash64(bytes_of(ids)); }

Json to_json(const Sidecar& sidecar) {
  Json value = {{"version", sidecar.chat_hash.empty() ? kTextVersion : kVersion},
                {"tokenizer_hash", sidecar.tokenizer_hash},
                {"eos", sidecar.eos},
                {"key", sidecar.key}};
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
  check_format_version(value, kVersion, path);
  try {
    return sidecar_from_json(value);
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
