// Whatever documents are written, and wherever chunks end, the same documents are read.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "base/json.h"
#include "support/helpers.h"
#include "text/corpus/whole_corpus.h"

namespace keel {
namespace {

// Texts made of what the formats treat specially.
std::vector<std::string> random_texts() {
  const std::vector<std::string> parts = {"\"", "\\", ",", ";", "\t", "\n", "\r", " ",
                                          "[",  "]",  "{", "}", "a",  "ä",  "😀", "NaN"};
  std::vector<std::string> texts(*rc::gen::inRange(0, 8));
  for (std::string& text : texts) {
    for (int count = *rc::gen::inRange(0, 12); count > 0; --count) text += *rc::gen::elementOf(parts);
  }
  return texts;
}

std::vector<std::string> read_back(const std::string& name, const std::string& content,
                                   CorpusOptions options = {}) {
  const ScratchFolder folder;
  options.keep_empty = true;
  return read_whole_corpus(folder.write(name, content), options, {*rc::gen::inRange<size_t>(1, 100)}).texts;
}

RC_GTEST_PROP(CorpusProperty, JsonComesBack, ()) {
  const std::vector<std::string> texts = random_texts();
  const bool escape = *rc::gen::arbitrary<bool>();
  Json records = Json::array();
  std::string lines;
  std::string spread;
  for (const std::string& text : texts) {
    records.push_back({{"other", {{"text", texts}}}, {"text", text}});
    lines += records.back().dump(-1, ' ', escape) + "\r\n";
    spread += records.back().dump(1, '\t', escape) + "\n";
  }
  RC_ASSERT(read_back("a.jsonl", lines) == texts);
  RC_ASSERT(read_back("a.json", spread) == texts);
  RC_ASSERT(read_back("a.json", records.dump(*rc::gen::inRange(-1, 3), ' ', escape)) == texts);
}

RC_GTEST_PROP(CorpusProperty, CsvComesBack, ()) {
  const std::vector<std::string> texts = random_texts();
  const char delimiter = *rc::gen::elementOf(std::string(",;\t|"));
  const std::string end = *rc::gen::element<std::string>("\n", "\r\n", "\r");
  const auto cell = [&](const std::string& text) {
    if (text.find_first_of(std::string("\"\r\n") + delimiter) == std::string::npos &&
        *rc::gen::arbitrary<bool>())
      return text;
    std::string quoted;
    for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
    return '"' + quoted + '"';
  };
  std::string table = cell("id") + delimiter + cell("other") + delimiter + cell("text");
  for (const std::string& text : texts)
    table += end + cell("1") + delimiter + cell(text) + delimiter + cell(text);
  RC_ASSERT(read_back("a.csv", table + *rc::gen::element(end, std::string())) == texts);
}

RC_GTEST_PROP(CorpusProperty, ChunksDoNotChangePlainText, ()) {
  std::string content;
  for (const std::string& text : random_texts()) content += text + '\n';
  const ScratchFolder folder;
  const CorpusOptions options = {.format = "text", .document = *rc::gen::elementOf(corpus_documents())};
  const Path file = folder.write("a", content);
  RC_ASSERT(read_whole_corpus(file, options, {*rc::gen::inRange<size_t>(1, 30)}) ==
            read_whole_corpus(file, options));
}

}  // namespace
}  // namespace keel
