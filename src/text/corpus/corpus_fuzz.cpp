// Every text format, encoding and compression. The first two bytes choose the options. A file must be
// refused, or give valid UTF-8, and the answer must not depend on where chunks end.
#include <sys/mman.h>
#include <unistd.h>

#include <variant>

#include "base/encoding.h"
#include "base/file.h"
#include "support/fuzzer.h"
#include "text/corpus/whole_corpus.h"

namespace keel {
namespace {

CorpusOptions options_from(unsigned first, unsigned second) {
  CorpusOptions options;
  options.format = corpus_formats()[first % 6];
  options.document = corpus_documents()[first / 6 % 3];
  options.quoting = corpus_quotings()[first / 18 % 3];
  options.encoding = corpus_encodings()[first / 54 % 4];
  options.skip_bad_records = (second & 1) != 0;
  if ((second & 2) != 0) options.fields = {"text", "a.0"};
  if ((second & 4) != 0) options.filter = {{"a", {"1"}}};
  if ((second & 8) != 0) options.split_by = "b.c";
  options.dialogues = first >= 216;
  return options;
}

std::variant<WholeCorpus, std::string> answer(const Path& file, const CorpusOptions& options,
                                              size_t chunk_bytes) {
  try {
    return read_whole_corpus(file, options, {chunk_bytes});
  } catch (const InputError& error) {
    return error.what();
  }
}

}  // namespace

void fuzz(std::string_view input) {
  if (input.size() < 2) return;
  const Descriptor memory(memfd_create("corpus", 0));
  const Path file = fmt::format("/proc/self/fd/{}", memory.get());
  write_all(memory.get(), input.substr(2), file);
  const auto second = static_cast<uint8_t>(input[1]);
  const CorpusOptions options = options_from(static_cast<uint8_t>(input[0]), second);

  const auto whole = answer(file, options, CorpusLimits().chunk_bytes);
  if (const auto* corpus = std::get_if<WholeCorpus>(&whole)) {
    for (const std::string& text : corpus->texts) {
      if (text.empty() || find_invalid_utf8(text) != std::string::npos) fail("a document is not text");
    }
  }
  // Tiny chunks are slow on what a few compressed bytes can expand to.
  const bool is_compressed = input.find("\x1F\x8B") != input.npos || input.find("\xB5\x2F\xFD") != input.npos;
  if (is_compressed) return;
  if (const auto chunked = answer(file, options, 1 + (second >> 4)); chunked != whole) {
    const auto summary = [](const auto& one) {
      return one.index() == 0 ? std::get<0>(one).remarks : std::get<1>(one);
    };
    fail("the size of chunks matters:\n{}\n{}", summary(whole), summary(chunked));
  }
}

}  // namespace keel
