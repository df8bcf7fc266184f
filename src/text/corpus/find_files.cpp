// Expands names, folders and globs into files.
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/suggest.h"
#include "text/corpus/corpus_reader.h"
#include "text/corpus/file_kind.h"

namespace keel {
namespace {

bool has_wildcard(const std::string& text) { return text.find_first_of("*?[") != std::string::npos; }

bool is_folder(const Path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

// True of a broken link too, so that it is refused and not passed over.
bool is_there(const Path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// Sorted by bytes, whatever the locale and the file system.
std::vector<std::string> folder_names(const Path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) refuse("{}: cannot list the folder ({}); check its permissions", folder, error.message());
  std::ranges::sort(names);
  return names;
}

// What editors and archivers leave beside a file counts as hidden too.
bool is_hidden(const std::string& name) {
  return name.starts_with('.') || name.starts_with("~$") || name == "__MACOSX";
}

bool describes_a_corpus(const Path& file) {
  static const std::set<std::string> stems = {"readme",    "license",      "licence",       "copying",
                                              "changelog", "dataset_info", "dataset_infos", "dataset_dict"};
  return stems.contains(lower_case(file.stem().native()));
}

// Expands one pattern.
class Finder {
 public:
  void add(const Path& path) {
    if (is_folder(path)) {
      walk(path, {"**"}, /*by_name=*/true);
    } else {
      files_.push_back(path);
    }
  }

  // Follows the remaining `parts` of a glob from `path`. With `by_name`, takes only what is named like a
  // corpus.
  void walk(const Path& path, std::vector<std::string> parts, bool by_name = false) {
    if (parts.empty()) return add(path);
    if (!path.empty() && !is_folder(path)) return;
    const std::string part = parts.front();
    if (part == "**") return descend(path, parts, by_name);
    parts.erase(parts.begin());
    if (is_there(path / part)) return walk(path / part, parts);
    if (!has_wildcard(part)) return;
    for (const std::string& name : folder_names(path)) {
      if (fnmatch(part.c_str(), name.c_str(), 0) != 0) continue;
      if (is_hidden(name) && !part.starts_with(name[0])) {
        skipped_["hidden"].insert(path / name);
      } else {
        walk(path / name, parts);
      }
    }
  }

  const std::vector<Path>& files() const { return files_; }

  // Such as "left out 2 hidden: a, b".
  void note_skipped(const std::string& pattern) const {
    constexpr size_t kMostNames = 5;
    for (const auto& [reason, paths] : skipped_) {
      // GCC 12 cannot count an iterator over paths, so the names come first.
      auto names = paths | std::views::transform([](const Path& path) { return path.filename().string(); }) |
                   std::views::take(kMostNames);
      note("{}: left out {} {}: {}{}", pattern, paths.size(), reason, fmt::join(names, ", "),
           paths.size() > kMostNames ? ", ..." : "");
    }
  }

 private:
  // `parts` starts with "**", which stands for any number of folders.
  void descend(const Path& folder, const std::vector<std::string>& parts, bool by_name) {
    // Links can form a circle.
    if (!visited_.emplace(fs::canonical(folder.empty() ? "." : folder), parts.size(), by_name).second) return;
    if (parts.size() > 1) walk(folder, {parts.begin() + 1, parts.end()});
    for (const std::string& name : folder_names(folder)) {
      const Path path = folder / name;
      const bool is_subfolder = is_folder(path);
      if (!is_subfolder && parts.size() > 1) continue;
      if (is_hidden(name)) {
        skipped_["hidden"].insert(path);
      } else if (is_subfolder) {
        descend(path, parts, by_name);
      } else if (by_name && describes_a_corpus(path)) {
        skipped_["describing the corpus"].insert(path);
      } else if (by_name && format_of_name(path).empty()) {
        skipped_["not named like a corpus (a glob such as FOLDER/** takes any name)"].insert(path);
      } else {
        files_.push_back(path);
      }
    }
  }

  std::vector<Path> files_;
  std::map<std::string, std::set<Path>> skipped_;
  std::set<std::tuple<Path, size_t, bool>> visited_;
};

[[noreturn]] void refuse_no_match(const std::string& pattern, const Path& path) {
  if (is_folder(path))
    refuse("{}: the folder holds no corpus file, such as .jsonl, .txt, .csv or .parquet; name the files",
           path);
  if (has_wildcard(pattern)) refuse("{}: matches no file; check the pattern", path);
  std::string cure =
      pattern.find('\\') == std::string::npos ? "check the path" : "write the path with / instead of \\";
  if (const Path folder = path.parent_path(); folder.empty() || is_folder(folder)) {
    if (const auto near = nearest_word(path.filename().string(), folder_names(folder)))
      cure = fmt::format("did you mean {}?", *near);
  }
  refuse("{}: no such file or folder; {}", path, cure);
}

}  // namespace

std::vector<Path> find_corpus_files(const std::vector<std::string>& patterns, const Path& base) {
  const Path start = base == "." ? Path() : base;
  std::vector<Path> files;
  std::set<Path> seen;
  for (const std::string& pattern : patterns) {
    if (pattern.empty()) refuse("a corpus file's name is empty; name a file, a folder or a glob");
    const Path written(pattern);
    Finder finder;
    if (is_there(start / written)) {
      finder.add(start / written);
    } else {
      std::vector<std::string> parts;
      for (const Path& part : written.relative_path()) {
        if (!part.empty()) parts.push_back(part);
      }
      finder.walk(start / written.root_path(), parts);
    }
    finder.note_skipped(pattern);
    if (finder.files().empty()) refuse_no_match(pattern, start / written);

    std::vector<Path> found = finder.files();
    std::ranges::sort(found, {}, [](const Path& path) -> const std::string& { return path.native(); });
    found.erase(std::ranges::unique(found).begin(), found.end());
    const size_t expected = files.size() + found.size();
    for (Path& file : found) {
      if (seen.insert(fs::absolute(file).lexically_normal()).second) files.push_back(std::move(file));
    }
    if (files.size() < expected) note("{}: left out {} already named", pattern, expected - files.size());
  }
  return files;
}

}  // namespace keel
