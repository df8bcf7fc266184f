#include "data/version1_tokens.h"

#include <algorithm>

#include "base/console.h"
#include "base/encoding.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/signals.h"
#include "data/sidecar.h"
#include "text/corpus/byte_stream.h"
#include "text/corpus/corpus_reader.h"
#include "text/tokenizer/tables.h"
#include "text/tokenizer/tokenizer_config.h"

namespace keel {
namespace {

// Empty if the cache lacks the shard, or the recipe now asks for other tokens.
std::string find_stored(const FileGroup& group, const DataTokenizer& vocabulary, const Path& cache) {
  CorpusOptions options = group.options;
  if (std::exchange(options.special_tokens, "") == "text") return {};
  std::string key = content_hash(
      fmt::format("1 {} {} {} {}{}", group.content, vocabulary.tokenizer.tables().file_hash, vocabulary.eos,
                  corpus_options_key(options), options.dialogues ? vocabulary.chat.value().hash() : ""));
  return find_intact_shard(cache / "tokens" / key, group.bytes <= kFullCheckBytes) ? key : "";
}

// The run's record of its tokens tells afterwards whether this is the one that it was read in.
std::string encoding_of(const Path& file, const CorpusOptions& options) {
  if (options.encoding != "auto" && options.encoding != "utf-16") return options.encoding;
  try {
    const std::unique_ptr<CorpusReader> reader = open_corpus(file, options);
    while (const std::unique_ptr<CorpusChunk> chunk = reader->next()) {
      throw_if_stop_requested();
      chunk->parse([](const Document& /*document*/) {});
    }
    return options.encoding;
  } catch (const EncodingError&) {
    std::string start(4096, '\0');
    start.resize(ByteStream(file).read(start.data(), start.size()));
    const size_t zero = start.find('\0');
    if (zero == std::string::npos) return "windows-1252";
    return zero % 2 == 0 ? "utf-16be" : "utf-16le";
  }
}

}  // namespace

std::optional<std::string> version1_eos(const Path& model_folder) {
  Json id = read_setting(model_folder / "config.json", "eos_token_id");
  if (id.is_array() && !id.empty()) id = Json(id.front());
  if (id.is_number_unsigned()) return json_line(id);
  Json token = read_setting(model_folder / "tokenizer_config.json", "eos_token");
  if (token.contains("content")) token = Json(token["content"]);
  return token.is_string() ? std::optional(token.get<std::string>()) : std::nullopt;
}

std::vector<FileGroup> version1_groups(FileGroup group, const DataTokenizer& vocabulary, const Path& cache,
                                       bool has_stale_eos) {
  group.stored = find_stored(group, vocabulary, cache);
  if (group.options.special_tokens.empty()) group.options.special_tokens = "tokens";
  if (!group.stored.empty()) return {group};
  if (has_stale_eos)
    refuse("the run ends documents with id {}, which is not the tokenizer's EOS", vocabulary.eos);

  std::vector<std::pair<std::string, std::vector<Path>>> by_encoding;
  for (const Path& file : group.files) {
    const std::string encoding = encoding_of(file, group.options);
    if (by_encoding.empty() || by_encoding.back().first != encoding) by_encoding.push_back({encoding, {}});
    by_encoding.back().second.push_back(file);
  }
  std::vector<FileGroup> groups;
  for (const auto& [encoding, files] : by_encoding) {
    if (encoding != group.options.encoding)
      note("{}: is read with encoding = \"{}\", as it was when the run began", files.front(), encoding);
    FileGroup& one = groups.emplace_back(one_group(files));
    one.options = group.options;
    one.options.encoding = encoding;
    identify(one, cache);
  }
  return groups;
}

}  // namespace keel
