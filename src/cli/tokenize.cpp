// keel tokenize: prints the ids of each document.
#include <unistd.h>

#include <charconv>
#include <memory>

#include "base/console.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "data/chunk_pipeline.h"
#include "data/text_counts.h"
#include "run/model_source.h"
#include "text/dialogue/dialogue_encoder.h"
#include "text/tokenizer/tokenizer.h"

namespace keel {
namespace {

struct TokenizeArguments {
  std::string model;
  std::string file;
  CorpusOptions corpus;
  int64_t threads = 1;
  bool json = false;
};

// Not with fmt::join, which takes longer than tokenizing.
void append_line(std::span<const TokenId> ids, std::string& lines) {
  lines += '[';
  for (const TokenId id : ids) {
    std::array<char, 16> digits;
    char* end = std::to_chars(digits.data(), digits.data() + digits.size() - 1, id).ptr;
    *end++ = ',';
    lines.append(digits.data(), end - digits.data());
  }
  if (!ids.empty()) lines.pop_back();
  lines += "]\n";
}

class PrintingSink : public GroupSink {
 public:
  PrintingSink(Tokenizer tokenizer, std::optional<ChatFormat> chat, const FileGroup& group, int64_t threads)
      : tokenizer_(std::move(tokenizer)),
        chat_(std::move(chat)),
        special_(tokenizer_, chat_, group.options),
        group_(&group),
        encoders_(threads) {}

  std::function<void()> parse(const ChunkParser& parse_chunk, int64_t worker) override {
    std::optional<Encoder>& slot = encoders_[worker];
    Encoder& encoder = slot ? *slot : slot.emplace(tokenizer_, Encoder::cache_share(std::ssize(encoders_)));
    const EncodingCounts before = encoder.counts();
    std::string lines;
    std::vector<TokenId> ids;
    const ReadCounts read = parse_chunk([&](const Document& document) {
      ids.clear();
      if (chat_) {
        ids = dialogue_ids(*chat_, special_, encoder, document.text, group_->options.fields);
      } else {
        special_.encode(encoder, document.text, ids);
      }
      append_line(ids, lines);
    });
    // A template's special tokens are meant.
    const TextCounts dropped{
        .skipped = read.bad,
        .filtered = read.filtered,
        .unencodable_bytes = encoder.counts().unencodable_bytes - before.unencodable_bytes,
        .special_token_strings =
            chat_ ? 0 : encoder.counts().special_token_strings - before.special_token_strings};
    return [this, lines = std::move(lines), dropped] {
      write_all(STDOUT_FILENO, lines, "standard output");
      dropped_ += dropped;
    };
  }

  void end_file(size_t file, const std::vector<std::string>& notes) override {
    for (const std::string& line : notes) note("{}: {}", group_->files[file], line);
  }

  void finish() override {
    for (const std::string& phrase : describe_dropped(dropped_)) print_note(phrase);
  }

 private:
  Tokenizer tokenizer_;
  std::optional<ChatFormat> chat_;
  SpecialTokens special_;
  const FileGroup* group_;
  std::vector<std::optional<Encoder>> encoders_;  // by worker
  TextCounts dropped_;
};

void tokenize(const TokenizeArguments& arguments) {
  FileGroup group{.files = find_corpus_files({arguments.file}, ""), .options = arguments.corpus};
  // So that line n of the output is document n of the file.
  group.options.keep_empty = true;
  if (group.options.special_tokens.empty()) group.options.special_tokens = "tokens";
  const Path folder = open_model(arguments.model, ModelFiles::kTokenizer).folder;
  const Tokenizer tokenizer = Tokenizer::load(folder);
  std::optional<ChatFormat> chat;
  if (group.options.dialogues) chat = require_template(folder, tokenizer);
  run_chunk_pipeline({.groups = {&group}, .threads = arguments.threads, .open = [&](size_t /*group*/) {
                        return std::make_unique<PrintingSink>(tokenizer, chat, group, arguments.threads);
                      }});
}

}  // namespace

void add_tokenize(CommandLine& line) {
  const auto arguments = std::make_shared<TokenizeArguments>();
  Command command = line.add("tokenize", "Print each document's token ids, as one JSON array a line",
                             "keel tokenize HuggingFaceTB/SmolLM2-135M corpus/de.jsonl");
  command.argument("MODEL", arguments->model, "A model's folder or hub name; only tokenizer.json is needed")
      .argument("FILE", arguments->file, "A corpus file, folder or glob");
  add_corpus_flags(command, arguments->corpus);
  command.special_tokens(arguments->corpus.special_tokens, "tokens");
  command.threads(arguments->threads).json(arguments->json).run([arguments] { tokenize(*arguments); });
}

}  // namespace keel
