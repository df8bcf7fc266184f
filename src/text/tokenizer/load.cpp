// The tokenizer's files in a model's folder.
#include "base/encoding.h"
#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/note_once.h"
#include "base/shell.h"
#include "text/tokenizer/tables.h"
#include "text/tokenizer/tokenizer_class.h"
#include "text/tokenizer/tokenizer_config.h"

namespace keel {
namespace {

constexpr int64_t kMaxFileBytes = int64_t{256} << 20;

[[noreturn]] void refuse_missing_file(const Path& folder) {
  const bool sentencepiece = fs::exists(folder / "tokenizer.model");
  if (!sentencepiece && !(fs::exists(folder / "vocab.json") && fs::exists(folder / "merges.txt"))) {
    refuse("{}: has no tokenizer.json; copy that file from the model that this one was made from", folder);
  }
  // Without either configuration, transformers cannot tell which kind of tokenizer the files are for.
  const bool configured = fs::exists(folder / "tokenizer_config.json") || fs::exists(folder / "config.json");
  const char* guess = sentencepiece ? "LlamaTokenizer" : "GPT2Tokenizer";
  refuse(
      "{}: has {} but no tokenizer.json; convert with\n  pip install transformers{} && python -c 'import "
      "sys, transformers; "
      "transformers.{}.from_pretrained(sys.argv[1]).backend_tokenizer.save(sys.argv[1] + "
      "\"/tokenizer.json\")' {}",
      folder, sentencepiece ? "tokenizer.model" : "vocab.json and merges.txt",
      sentencepiece ? " sentencepiece protobuf" : "", configured ? "AutoTokenizer" : guess,
      shell_word(fs::absolute(folder).native()));
}

// All but the finishing. Returns the added tokens that the file lists.
std::vector<AddedToken> read_tokenizer_json(std::string bytes, std::string_view place, bpe::Tables& tables) {
  tables.file_hash = content_hash(bytes);
  TextDecoder decoder;
  decoder.decode(bytes, 0, /*is_last=*/true);
  bytes.append(bpe::kJsonPaddingBytes, '\0');
  const std::string_view json(bytes.data(), bytes.size() - bpe::kJsonPaddingBytes);
  std::string problem = "must be an object whose merges are strings; repair the file or fetch it again";
  try {
    tables.components = bpe::read_vocabulary(json, tables.model);
    if (!tables.components.empty())
      return bpe::read_components(parse_json(tables.components, "the components"), tables);
  } catch (const InputError& error) {
    problem = error.what();
  }
  // A wrong encoding or broken syntax explains more, and these name the line.
  decoder.encoding().check(json, place, 1, "");
  parse_json(json, place);
  refuse("{}: {}", place, problem);
}

// With no `folder`, the text is all there is.
std::shared_ptr<bpe::Tables> read_tables(std::string bytes, std::string_view place,
                                         const std::optional<Path>& folder) {
  auto tables = std::make_shared<bpe::Tables>();
  const std::vector<AddedToken> listed = read_tokenizer_json(std::move(bytes), place, *tables);
  std::vector<AddedToken> from_config;
  int64_t rows = INT64_MAX;
  if (folder) {
    const Json components = parse_json(tables->components, place);
    check_prefix_space(*folder, components);
    check_tokenizer_class(*folder, components);
    from_config = read_config_tokens(*folder, listed);
    if (const Json size = read_setting(*folder / "config.json", "vocab_size"); size.is_number_unsigned())
      rows = size;
  }
  try {
    bpe::finish_tables(listed, from_config, rows, *tables);
  } catch (const InputError& error) {
    refuse("{}: {}", place, error.what());
  }
  return tables;
}

}  // namespace

Tokenizer Tokenizer::load(const Path& folder) {
  if (!fs::exists(folder / "tokenizer.json")) refuse_missing_file(folder);
  const InputFile file(folder / "tokenizer.json");
  if (file.size() > kMaxFileBytes) {
    refuse("{}: has {}, and may have at most {}; check that it is the right file", file.path(),
           format_bytes(file.size()), format_bytes(kMaxFileBytes));
  }
  std::string bytes;
  bytes.reserve(file.size() + bpe::kJsonPaddingBytes);
  bytes.resize(file.size());
  file.read(0, bytes.data(), file.size());
  Tokenizer tokenizer;
  tokenizer.tables_ = read_tables(std::move(bytes), file.path().native(), folder);
  for (const std::string& warning : tokenizer.tables_->warnings)
    note_once(fmt::format("warning: {}: {}", file.path(), warning));
  return tokenizer;
}

Tokenizer Tokenizer::parse(std::string_view json, std::string_view place) {
  Tokenizer tokenizer;
  tokenizer.tables_ = read_tables(std::string(json), place, std::nullopt);
  return tokenizer;
}

}  // namespace keel
