#include "judge/comparison.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <random>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/units.h"
#include "judge/judging_page.h"
#include "judge/records.h"

namespace keel {
namespace {

constexpr int kVersion = 1;
constexpr const char* kFormat = "keel-comparison-key";

void write_new_file(const Path& path, std::string_view content) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) fail_system("cannot create {}", path);
  try {
    write_all(file.get(), content, path);
    sync_path(path);
  } catch (const std::runtime_error&) {
    unlink(path.c_str());
    throw;
  }
}

Json key_of(const Comparison& comparison) {
  Json items = Json::array();
  for (const AnswerPair& pair : comparison.pairs) {
    items.push_back({{"item", items.size() + 1},
                     {"first", pair.first == 0 ? "a" : "b"},
                     {"id", pair.id},
                     {"language", pair.language},
                     {"prompt", pair.prompt},
                     {"a", pair.answers[0]},
                     {"b", pair.answers[1]}});
  }
  return {{"format", kFormat},          {"version", kVersion},        {"comparison", comparison.id},
          {"a", comparison.systems[0]}, {"b", comparison.systems[1]}, {"items", std::move(items)}};
}

}  // namespace

Comparison blind(std::array<std::string, 2> systems, std::vector<AnswerPair> pairs) {
  std::random_device random("/dev/urandom");
  Comparison comparison;
  comparison.id = fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
  comparison.systems = std::move(systems);
  std::map<std::string, std::vector<AnswerPair>> languages;
  for (AnswerPair& pair : pairs) languages[pair.language].push_back(std::move(pair));
  for (auto& [language, group] : languages) {
    // With the sides even, a judge who favours a position favours neither system.
    std::ranges::shuffle(group, random);
    for (size_t turn = random(); AnswerPair& pair : group) pair.first = turn++ % 2;
    std::ranges::shuffle(group, random);
    std::ranges::move(group, std::back_inserter(comparison.pairs));
  }
  return comparison;
}

void check_destinations(const Path& page, const Path& key) {
  if (fs::weakly_canonical(fs::absolute(page)) == fs::weakly_canonical(fs::absolute(key)))
    refuse("{}: is named as both the page and the key; choose another --key", key);
  if (fs::exists(fs::symlink_status(key))) {
    refuse(
        "{}: exists, and the votes on its page cannot be scored without it; choose another --out or --key, "
        "or remove it",
        key);
  }
  if (fs::exists(fs::symlink_status(page))) refuse("{}: exists; choose another --out, or remove it", page);
  for (const Path& file : {page, key}) {
    if (access(fs::absolute(file).parent_path().c_str(), W_OK | X_OK) != 0)
      refuse("{}: cannot be written: {}; create its folder, or choose another", file, std::strerror(errno));
  }
}

void write_comparison(const Comparison& comparison, const std::string& question, const Path& page,
                      const Path& key) {
  const std::string html = judging_page(comparison, question);
  const std::string stored = key_of(comparison).dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
  if (std::ssize(stored) > kMostJudgingBytes) {
    refuse("{}: would hold more than {}, too much to be scored; compare fewer prompts", key,
           format_bytes(kMostJudgingBytes));
  }
  write_new_file(key, stored);
  try {
    write_new_file(page, html);
  } catch (const std::runtime_error&) {
    unlink(key.c_str());
    throw;
  }
}

Comparison parse_key(std::string_view text, const Path& file) try {
  // Some other file may take many times its size to parse.
  const Json key = text.find(kFormat) == std::string_view::npos ? Json() : parse_json(text, file.native());
  if (!key.contains("format") || key["format"] != kFormat)
    refuse("{}: is not the key of a comparison; give --score the .key.json that was written with the page",
           file);
  check_format_version(key, kVersion, file);
  Comparison comparison;
  comparison.id = key.at("comparison");
  comparison.systems = {key.at("a").get<std::string>(), key.at("b").get<std::string>()};
  for (const Json& item : key.at("items")) {
    const std::string first = item.at("first");
    if (item.at("item") != comparison.pairs.size() + 1 || (first != "a" && first != "b"))
      refuse("{}: item {} was changed or removed; use the key as it was written", file,
             comparison.pairs.size() + 1);
    AnswerPair& pair = comparison.pairs.emplace_back();
    pair.id = item.at("id");
    pair.language = item.at("language");
    pair.prompt = item.at("prompt");
    pair.answers = {item.at("a").get<std::string>(), item.at("b").get<std::string>()};
    pair.first = first == "a" ? 0 : 1;
  }
  return comparison;
} catch (const Json::exception& error) {
  refuse("{}: is damaged ({}); use the key as it was written", file, error.what());
}

}  // namespace keel
