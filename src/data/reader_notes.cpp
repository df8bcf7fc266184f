#include "data/reader_notes.h"

#include <cctype>
#include <map>
#include <set>

namespace keel {
namespace {

constexpr int64_t kMostLinesOfAKind = 5;

std::string plain_spelling(std::string_view value) {
  std::string plain;
  for (const unsigned char c : value) {
    if (std::isspace(c) == 0) plain += c == '_' ? '-' : static_cast<char>(std::tolower(c));
  }
  if (plain.ends_with('.')) plain.pop_back();
  return plain;
}

// A stray "DE" beside "de" would be a tiny source of its own, which a temperature repeats many times.
void warn_of_lookalikes(std::span<const FileGroup> groups, std::span<const Sidecar> sidecars,
                        std::vector<std::string>& lines) {
  std::map<std::pair<std::string, std::string>, std::set<std::string>> spellings;
  for (size_t i = 0; i < groups.size(); ++i) {
    const CorpusOptions& options = groups[i].options;
    for (const std::string& value : sidecars[i].splits) {
      std::set<std::string>& alike = spellings[{options.source, plain_spelling(value)}];
      if (!alike.empty() && !alike.contains(value)) {
        lines.push_back(
            fmt::format("warning: {}: \"{}\" and \"{}\" are split apart as two values of the field \"{}\"; "
                        "if they mean the same, spell them alike",
                        groups[i].files.front(), *alike.begin(), value, options.split_by));
      }
      alike.insert(value);
    }
  }
}

}  // namespace

std::vector<std::string> describe_reader_notes(std::span<const FileGroup> groups,
                                               std::span<const Sidecar> sidecars) {
  // Notes of one kind differ only after a colon, in their counts and places.
  struct Kind {
    int64_t lines = 0;
    int64_t untold_files = 0;
  };
  std::map<std::string, Kind> kinds;
  std::vector<std::string> lines;
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const auto& [text, first_file, files] : sidecars[i].notes) {
      Kind& kind = kinds[text.substr(0, text.find(": "))];
      if (++kind.lines > kMostLinesOfAKind) {
        kind.untold_files += files;
        continue;
      }
      const std::string others = files > 1 ? " and " + count_of(files - 1, "other file") : "";
      lines.push_back(fmt::format("{}{}: {}", groups[i].files.at(first_file), others, text));
    }
  }
  for (const auto& [text, kind] : kinds) {
    if (kind.untold_files == 0) continue;
    lines.push_back(fmt::format("{}: {}", count_of(kind.untold_files, "more file"), text));
  }
  warn_of_lookalikes(groups, sidecars, lines);
  return lines;
}

}  // namespace keel
