#include "data/shard_source.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/error.h"
#include "base/parallel_for.h"
#include "base/units.h"
#include "data/buffered_file.h"
#include "data/shard_list.h"
#include "text/corpus/corpus_reader.h"

namespace keel {
namespace {

constexpr int kRecordsVersion = 1;

bool names_shard_file(const Path& path) {
  return path.extension() == kTokensSuffix || path.extension() == kIndexSuffix;
}

// Empty if the pattern has to be expanded to tell.
std::vector<Path> find_shards(const std::string& pattern, const Path& base) {
  const Path path = base / pattern;
  if (fs::is_directory(path)) return shards_in_folder(path);
  const bool has_part =
      fs::exists(with_suffix(path, kIndexSuffix)) || fs::exists(with_suffix(path, kTokensSuffix));
  if (has_part && !fs::exists(path)) return {path};
  if (!names_shard_file(path)) return {};
  std::vector<Path> prefixes = find_corpus_files({pattern}, base);
  for (Path& file : prefixes) file.replace_extension();
  return prefixes;
}

void check_origin(const Path& prefix, const Sidecar& sidecar, const DataTokenizer& vocabulary) {
  const Path path = with_suffix(prefix, kSidecarSuffix);
  if (sidecar.tokenizer_hash != vocabulary.tokenizer.hash()) {
    refuse(
        "{}: the shard was made with another tokenizer (hash {}; this model's is {}); prepare its text again "
        "with this model",
        path, sidecar.tokenizer_hash, vocabulary.tokenizer.hash());
  }
  if (sidecar.eos != vocabulary.eos) {
    refuse(
        "{}: the shard's documents end with id {}, and this model's EOS is {}; prepare its text again with "
        "this model",
        path, sidecar.eos, vocabulary.eos);
  }
}

// `chat_hash` is the sidecar's, or empty if there is none.
void check_kind(const Path& prefix, const std::string& chat_hash, const CorpusOptions& options,
                const DataTokenizer& vocabulary) {
  if (chat_hash.empty() && fs::exists(with_suffix(prefix, kMaskSuffix))) {
    refuse("{}: belongs to no shard of dialogues that {} describes; copy or prepare the shard again",
           with_suffix(prefix, kMaskSuffix), with_suffix(prefix.filename(), kSidecarSuffix));
  }
  if (chat_hash.empty() && options.dialogues) {
    refuse("{}: the shard holds text, with no record of whose turn a token is; prepare it with --format chat",
           prefix);
  }
  if (chat_hash.empty()) return;
  if (!options.dialogues)
    refuse("{}: the shard holds dialogues; {}", prefix, how_to_set(options, "format", "chat"));
  if (chat_hash != vocabulary.chat.value().hash()) {
    refuse(
        "{}: the shard was made with another chat template, or other stop ids; name the files of its "
        "dialogues instead, or prepare them again with this model",
        prefix);
  }
}

// Looks at both ends of a few documents. Empty if only some of them end with EOS.
std::optional<DatasetShard> sample_shard(const Path& prefix, const Shard& shard,
                                         const DataTokenizer& vocabulary) {
  constexpr int64_t kSamples = 32;
  constexpr int64_t kEndTokens = 512;
  ContentHasher hasher;
  hasher.add(fmt::format("{} {}", shard.documents(), shard.tokens()));
  std::set<bool> lacks_eos;
  const int64_t samples = std::min(kSamples, shard.documents());
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t document = i * (shard.documents() - 1) / std::max<int64_t>(samples - 1, 1);
    const std::vector<int64_t> starts = shard.document_starts(document, 2);
    const int64_t count = std::min(kEndTokens, starts[1] - starts[0]);
    if (count == 0) return std::nullopt;
    std::vector<TokenId> ids;
    shard.read_tokens(starts[0], count, ids);
    shard.read_tokens(starts[1] - count, count, ids);
    check_ids(ids, vocabulary.size, prefix, document);
    hasher.add(bytes_of(std::span(starts)));
    hasher.add(bytes_of(std::span(ids)));
    lacks_eos.insert(ids.back() != vocabulary.eos);
  }
  if (lacks_eos.size() > 1) return std::nullopt;
  return DatasetShard{.prefix = prefix, .key = hasher.finish(), .lacks_eos = lacks_eos.contains(true)};
}

DocumentRecord record_of(std::vector<TokenId>& ids, const DataTokenizer& vocabulary) {
  if (ids.empty()) return {};
  const bool lacks_eos = ids.back() != vocabulary.eos;
  if (lacks_eos) ids.push_back(vocabulary.eos);
  // The ids stand in for the text, under another seed.
  const uint64_t text_hash = hash64(bytes_of(std::span(ids)), 1);
  const auto tokens = static_cast<uint32_t>(ids.size());
  const std::vector<TokenId>& bos_ids = vocabulary.bos_ids;
  if (std::ranges::mismatch(bos_ids, ids).in1 != bos_ids.end())
    ids.insert(ids.begin(), bos_ids.begin(), bos_ids.end());
  return {.text_hash = text_hash,
          .overlap_hash = hash_ids(ids),
          .group_hash = text_hash,
          .tokens = tokens,
          .lacks_eos = lacks_eos ? 1U : 0U};
}

void write_records(const Path& prefix, const Shard& shard, const DataTokenizer& vocabulary,
                   const Path& path) {
  constexpr int64_t kBlockDocuments = 1024;
  shard.check_index();
  BufferedFile records(path);
  TokenWindow window(shard);
  std::vector<TokenId> ids;
  for (int64_t first = 0; first < shard.documents(); first += kBlockDocuments) {
    throw_if_stop_requested();
    const int64_t count = std::min(kBlockDocuments, shard.documents() - first);
    const std::vector<int64_t> starts = shard.document_starts(first, count + 1);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t length = starts[i + 1] - starts[i];
      if (length >= std::numeric_limits<int32_t>::max()) {
        refuse(
            "{}: document {} has {} tokens, and one may have fewer than 2^31; its writer must call "
            "end_document() after each one",
            prefix, first + i + 1, format_count(length));
      }
      const std::span<const TokenId> stored = window.read(starts[i], length);
      check_ids(stored, vocabulary.size, prefix, first + i);
      ids.assign(stored.begin(), stored.end());
      records.put(record_of(ids, vocabulary));
    }
  }
  records.commit();
}

DatasetShard scan_shard(const Path& prefix, const Shard& shard, const DataTokenizer& vocabulary,
                        const Path& cache) {
  FileGroup files = one_group({with_suffix(prefix, kTokensSuffix), with_suffix(prefix, kIndexSuffix)});
  identify(files, cache);
  const std::string key =
      content_hash(fmt::format("{} {} {} {}{}", kRecordsVersion, files.content, vocabulary.eos,
                               vocabulary.size, bytes_of(std::span(vocabulary.bos_ids))));
  const Path records = with_suffix(cache / "records" / key, kRecordsSuffix);
  const auto is_there = [&] {
    std::error_code missing;
    return fs::file_size(records, missing) == shard.documents() * sizeof(DocumentRecord);
  };
  if (!is_there()) {
    create_folder(records.parent_path());
    const FileLock lock = FileLock::acquire(with_suffix(records, ".lock"));
    if (!is_there()) write_records(prefix, shard, vocabulary, records);
  }
  return {.prefix = prefix, .key = key, .records = records};
}

}  // namespace

SourceFiles find_source_files(const std::vector<std::string>& patterns, const Path& base) {
  SourceFiles found;
  std::set<Path> seen;
  const auto add_shard = [&](const Path& prefix) {
    if (seen.insert(fs::absolute(prefix).lexically_normal()).second)
      found.shards.push_back(fs::absolute(prefix));
  };
  std::vector<std::string> others;
  for (const std::string& pattern : patterns) {
    const std::vector<Path> prefixes = find_shards(pattern, base);
    if (prefixes.empty()) others.push_back(pattern);
    std::ranges::for_each(prefixes, add_shard);
  }
  for (Path& file : find_corpus_files(others, base)) {
    if (names_shard_file(file)) {
      add_shard(file.replace_extension());
    } else if (!is_keel_output(file)) {
      found.text.push_back(std::move(file));
    }
  }
  if (found.text.empty() && found.shards.empty()) {
    refuse("{}: has shards only in folders below it; name those folders", base / patterns.front());
  }
  if (found.text.empty() || found.shards.empty()) return found;
  refuse("{} is text and {} is a shard, and a source is one or the other; make them two sources",
         found.text.front(), found.shards.front());
}

std::vector<DatasetShard> check_shards(const std::vector<Path>& prefixes, const CorpusOptions& options,
                                       const DataTokenizer& vocabulary, bool need_records, const Path& cache,
                                       int64_t threads) {
  int64_t bytes = 0;
  for (const Path& prefix : prefixes) bytes += InputFile(with_suffix(prefix, kTokensSuffix)).size();
  const bool thorough = bytes <= kFullCheckBytes;
  const auto check = [&](const Path& prefix) {
    const Shard shard = Shard::open(prefix);
    if (!fs::exists(with_suffix(prefix, kSidecarSuffix))) {
      check_kind(prefix, "", options, vocabulary);
    } else {
      const Sidecar sidecar = read_sidecar(prefix);
      check_origin(prefix, sidecar, vocabulary);
      check_kind(prefix, sidecar.chat_hash, options, vocabulary);
      check_shard_files(prefix, sidecar, thorough);
      if (fs::exists(with_suffix(prefix, kRecordsSuffix))) return dataset_shard(prefix, sidecar);
    }
    std::optional<DatasetShard> sampled =
        thorough || need_records ? std::nullopt : sample_shard(prefix, shard, vocabulary);
    return sampled ? std::move(*sampled) : scan_shard(prefix, shard, vocabulary, cache);
  };

  std::vector<DatasetShard> shards(prefixes.size());
  parallel_for(prefixes.size(), threads, "checking shards",
               [&](size_t i) { shards[i] = check(prefixes[i]); });
  return shards;
}

}  // namespace keel
