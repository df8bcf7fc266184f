#include "run/manifest.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/json.h"

namespace keel {
namespace {

constexpr int kManifestVersion = 2;
constexpr const char* kManifest = "manifest.json";
constexpr int64_t kManifestLimitBytes = int64_t{2} << 30;
constexpr const char* kChecksumList = "checksums.txt";
// The list's lines have one length, so that a rank can read its own.
constexpr std::string_view kNoFile = "--------------------------------";
constexpr int64_t kListLineBytes = kNoFile.size() + 1;

using StacksByPart = std::unordered_map<std::string, std::vector<PieceStack>>;

// The ranks come in order.
void stack_piece(std::vector<PieceStack>& stacks, const Box& box, int64_t rank) {
  for (PieceStack& stack : stacks | std::views::reverse) {
    if (stack.box(stack.count) != box || (stack.count > 1 && stack.rank(stack.count) != rank)) continue;
    if (stack.count++ == 1) stack.rank_stride = rank - stack.first_rank;
    return;
  }
  stacks.push_back({box, rank});
}

Json stacks_json(const StacksByPart& parts) {
  std::map<std::string, Json> sorted;
  for (const auto& [part, stacks] : parts) {
    Json& list = sorted[part];
    for (const auto& [box, rank, count, stride] : stacks)
      list.push_back({box.first_row, box.rows, box.first_column, box.columns, rank, count, stride});
  }
  return Json::object_t(sorted.begin(), sorted.end());
}

Box box_of(const Json& numbers) { return {numbers.at(0), numbers.at(1), numbers.at(2), numbers.at(3)}; }

// Removes the manifest's checksum, which covers the rest.
Json take_checksum(Json& manifest) {
  Json checksum = manifest.value("checksum", Json());
  manifest.erase("checksum");
  return checksum;
}

}  // namespace

std::string state_file_name(const std::string& state, int64_t rank) {
  return fmt::format("{}-{:05}.safetensors", state, rank);
}

void write_manifest(const Path& folder, int64_t step, int64_t tokens, const std::vector<RankFiles>& ranks,
                    const std::vector<int64_t>& skipped_steps) {
  std::map<std::vector<std::string>, StacksByPart> by_states;
  std::map<std::string, std::vector<std::string_view>> checksums;  // by state and rank
  for (int64_t rank = 0; rank < std::ssize(ranks); ++rank) {
    for (const FileSet& set : ranks[rank]) {
      std::vector<std::string> states;
      for (const StateFile& file : set.files) {
        states.push_back(file.state);
        checksums.try_emplace(file.state, ranks.size(), kNoFile).first->second[rank] = file.checksum;
      }
      StacksByPart& parts = by_states[states];
      for (const PartBox& piece : set.pieces) stack_piece(parts[piece.part], piece.box, rank);
    }
  }

  Json manifest = {{"version", kManifestVersion},    {"step", step},          {"tokens", tokens},
                   {"skipped_steps", skipped_steps}, {"ranks", ranks.size()}, {"states", Json::array()},
                   {"pieces", Json::array()}};
  std::string list;
  for (const auto& [state, lines] : checksums) {
    manifest["states"].push_back(state);
    for (const std::string_view line : lines) (list += line) += '\n';
  }
  for (const auto& [states, parts] : by_states)
    manifest["pieces"].push_back({{"states", states}, {"parts", stacks_json(parts)}});
  manifest["list_checksum"] = content_hash(list);
  manifest["checksum"] = content_hash(json_line(manifest));
  write_file_atomic(folder / kChecksumList, list);
  write_file_atomic(folder / kManifest, json_line(manifest) + "\n");
}

bool is_from_newer_release(const Path& folder) try {
  Json manifest = read_json_object(folder / kManifest, kManifestLimitBytes);
  const Json checksum = take_checksum(manifest);
  if (const Json& version = manifest["version"]; !version.is_number_integer() || version <= kManifestVersion)
    return false;
  // The checksum covers the version, so it holds for one of ours only if the number is damaged.
  return std::ranges::none_of(std::views::iota(1, kManifestVersion + 1), [&](int version) {
    manifest["version"] = version;
    return checksum == content_hash(json_line(manifest));
  });
} catch (const InputError&) {
  return false;
}

Manifest::Manifest(Path checkpoint) : folder(std::move(checkpoint)) {
  const Path path = folder / kManifest;
  Json manifest = read_json_object(path, kManifestLimitBytes);
  check_format_version(manifest, kManifestVersion, path);
  const Json stored = take_checksum(manifest);
  checksum = content_hash(json_line(manifest));
  if (stored != checksum) refuse("{} does not match its checksum; use another checkpoint", path);
  step = manifest.at("step");
  tokens = manifest.at("tokens");

  if (manifest.at("version") == 1) {
    for (const Json& file : manifest.at("files")) {
      const std::string name = file.at("name");
      const std::string state = file.at("state");
      const int64_t rank = std::stoll(name.substr(state.size() + 1));
      ranks = std::max(ranks, rank + 1);
      if (std::ranges::count(states, state) == 0) states.push_back(state);
      for (const Json& entry : file.at("pieces")) {
        const PartBox piece{entry.at("part"), box_of(entry.at("box"))};
        stack_piece(stacks_[{state, piece.part}], piece.box, rank);
        piece_checksums_[name].push_back({entry.at("checksum"), piece});
      }
    }
    return;
  }
  ranks = manifest.at("ranks");
  manifest.at("states").get_to(states);
  list_checksum_ = manifest.at("list_checksum").get<std::string>();
  for (const Json& group : manifest.at("pieces")) {
    for (const auto& [part, list] : group.at("parts").items()) {
      for (const Json& state : group.at("states")) {
        std::vector<PieceStack>& known = stacks_[{state.get<std::string>(), part}];
        for (const Json& stack : list)
          known.push_back({box_of(stack), stack.at(4), stack.at(5), stack.at(6)});
      }
    }
  }
}

const std::vector<PieceStack>& Manifest::stacks(const std::string& state, const std::string& part) const {
  const auto found = stacks_.find({state, part});
  if (found == stacks_.end()) refuse("{} lacks the {} of {}; use another checkpoint", folder, state, part);
  return found->second;
}

std::vector<StoredChecksum> Manifest::checksums(const std::string& state, int64_t rank) const {
  if (!list_checksum_) {
    const auto found = piece_checksums_.find(state_file_name(state, rank));
    return found == piece_checksums_.end() ? std::vector<StoredChecksum>() : found->second;
  }
  const InputFile list(folder / kChecksumList);
  if (list.size() != std::ssize(states) * ranks * kListLineBytes)
    refuse("{} does not have a line for each file; use another checkpoint", list.path());
  const int64_t line = (std::ranges::find(states, state) - states.begin()) * ranks + rank;
  std::string value(kNoFile);
  list.read(line * kListLineBytes, value.data(), std::ssize(value));
  if (value == kNoFile) return {};
  return {{value}};
}

void Manifest::verify_checksums() const {
  if (list_checksum_ && file_content_hash(folder / kChecksumList) != *list_checksum_)
    refuse("{} does not match its checksum; use another checkpoint", folder / kChecksumList);
}

}  // namespace keel
