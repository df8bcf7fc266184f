#include "cli/corpus_flags.h"

#include "base/encoding.h"
#include "base/error.h"

namespace keel {
namespace {

// A line break is hard to type in a shell.
std::string unescaped(std::string_view text) {
  constexpr std::string_view kLetters = "nt\\";
  constexpr std::string_view kMeanings = "\n\t\\";
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t escape =
        text[at] == '\\' && at + 1 < text.size() ? kLetters.find(text[at + 1]) : kLetters.size();
    result += escape < kLetters.size() ? kMeanings[escape] : text[at];
    if (escape < kLetters.size()) ++at;
  }
  return result;
}

}  // namespace

CorpusOptions CorpusFlags::options() const {
  CorpusOptions options = plain;
  choose_format(options, plain.format);
  if (!fields.empty()) options.fields = fields;
  if (join) options.join = unescaped(*join);
  if (find_invalid_utf8(options.join) != std::string::npos) {
    refuse("--join {}: is not UTF-8; check the terminal's encoding", quote(options.join));
  }
  for (const std::string& filter : filters) {
    const size_t equals = filter.find('=');
    if (equals == 0 || equals == std::string::npos) {
      refuse("--filter {}: is not FIELD=VALUE; write it like --filter language=de", quote(filter));
    }
    options.filter[filter.substr(0, equals)].push_back(filter.substr(equals + 1));
  }
  return options;
}

void add_corpus_flags(Command& command, CorpusFlags& flags, bool with_split_by) {
  CorpusOptions& plain = flags.plain;
  command
      .argument("--format", plain.format,
                "The files' format, or chat for dialogues (default: by name and content)")
      .choices(corpus_format_choices())
      .encoding(plain.encoding, "the files")
      .argument("--document", plain.document, "What a document is in plain text (default: the file)")
      .choices(corpus_documents())
      .argument("--field", flags.fields,
                "The field or column with the text (default: text); repeat to join several")
      .argument("--join", flags.join, "What goes between joined fields (default: \\n\\n)")
      .argument("--delimiter", plain.delimiter, "Between the cells of CSV and TSV (default: by the header)")
      .choices(corpus_delimiters())
      .argument("--quoting", plain.quoting, "Whether double quotes enclose cells, or are plain text")
      .choices(corpus_quotings())
      .argument("--filter", flags.filters, "Keep records with FIELD=VALUE; repeat for more values or fields")
      .flag("--skip-bad-records", plain.skip_bad_records, "Count bad records and go on, instead of stopping");
  if (with_split_by) command.argument("--split-by", plain.split_by, "Keep each value of this field apart");
}

}  // namespace keel
