#include "run/checkpoint.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/signals.h"
#include "run/heartbeat.h"

namespace keel {
namespace {

constexpr int kManifestVersion = 1;
constexpr const char* kManifest = "manifest.json";
constexpr int64_t kManifestLimitBytes = int64_t{2} << 30;

struct Stored {
  Path file;
  std::string part;
  Box box;
  std::string checksum;
};

std::vector<Stored> read_entry(const Path& folder, const Json& entry) {
  std::vector<Stored> pieces;
  for (const Json& piece : entry.at("pieces")) {
    const Json& box = piece.at("box");
    pieces.push_back({folder / entry.at("name").get<std::string>(),
                      piece.at("part"),
                      {box.at(0), box.at(1), box.at(2), box.at(3)},
                      piece.at("checksum")});
  }
  return pieces;
}

const StoredTensor& find_piece(const SafetensorsFile& file, const Stored& piece) {
  const auto found = file.tensors().find(piece.part);
  if (found == file.tensors().end() || found->second.dtype != dtype_code(DType::kFloat32) ||
      found->second.shape != std::vector{piece.box.rows, piece.box.columns}) {
    refuse("{} does not hold {} as the manifest describes it; use another checkpoint", piece.file,
           piece.part);
  }
  return found->second;
}

Box overlap(const Box& a, const Box& b) {
  const int64_t row = std::max(a.first_row, b.first_row);
  const int64_t column = std::max(a.first_column, b.first_column);
  return {row, std::max<int64_t>(std::min(a.first_row + a.rows, b.first_row + b.rows) - row, 0), column,
          std::max<int64_t>(std::min(a.first_column + a.columns, b.first_column + b.columns) - column, 0)};
}

std::string stored_checksum(const InputFile& file, const StoredTensor& tensor) {
  ContentHasher hasher;
  std::string buffer;
  for (int64_t done = 0; done < tensor.bytes; done += std::ssize(buffer)) {
    throw_if_stop_requested();
    note_progress();
    buffer.resize(std::min<int64_t>(tensor.bytes - done, 1 << 20));
    file.read(tensor.offset + done, buffer.data(), std::ssize(buffer));
    hasher.add(buffer);
  }
  return hasher.finish();
}

// The pieces are those of one file.
void verify_file(const std::vector<Stored>& pieces, bool past_the_cache) {
  if (pieces.empty()) return;
  const SafetensorsFile file(pieces.front().file);
  if (past_the_cache) posix_fadvise(file.file().descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  for (const Stored& piece : pieces) {
    if (stored_checksum(file.file(), find_piece(file, piece)) == piece.checksum) continue;
    refuse("{}: {} does not match its checksum; use another checkpoint", piece.file, piece.part);
  }
}

// Half of what the system allows.
size_t most_open_files() {
  rlimit files{};
  return getrlimit(RLIMIT_NOFILE, &files) == 0 ? std::min<size_t>(files.rlim_cur / 2, 1 << 16) : 128;
}

}  // namespace

struct Checkpoint::Contents {
  const std::vector<const Stored*>& find(const std::string& state, const Part& part) const {
    const auto found = pieces.find({state, part.name});
    if (found == pieces.end())
      refuse("{} lacks the {} of {}; use another checkpoint", folder, state, part.name);
    return found->second;
  }

  void check_covers(const std::string& state, const Part& part) const {
    int64_t covered = 0;
    int64_t stored = 0;
    for (const Stored* piece : find(state, part)) {
      covered += overlap(piece->box, whole(part)).size();
      stored += piece->box.size();
    }
    if (covered != whole(part).size() || stored != covered) {
      refuse("{}: {} does not have the shape that the run's config.json calls for; restore that file", folder,
             part.name);
    }
  }

  std::shared_ptr<const SafetensorsFile> open(const Path& path) const {
    const std::scoped_lock lock(mutex);
    if (open_files.size() >= most_open_files()) open_files.clear();
    auto& file = open_files[path];
    if (!file) file = std::make_shared<const SafetensorsFile>(path);
    return file;
  }

  Path folder;
  std::map<std::string, std::deque<std::vector<Stored>>> files;                      // by state
  std::map<std::pair<std::string, std::string>, std::vector<const Stored*>> pieces;  // by state and part
  mutable std::mutex mutex;
  mutable std::map<Path, std::shared_ptr<const SafetensorsFile>> open_files;
};

Json write_checkpoint_file(const Path& folder, const std::string& state, int64_t rank,
                           const std::vector<PartBox>& pieces, const PieceReader& read) {
  constexpr int64_t kNumbersAtOnce = 1 << 18;
  std::vector<TensorHeading> headings;
  for (const PartBox& piece : pieces)
    headings.push_back(tensor_heading(piece.part, {piece.box.rows, piece.box.columns}, DType::kFloat32));
  const std::string name = fmt::format("{}-{:05}.safetensors", state, rank);
  AtomicFile file(folder / name);
  file.write(safetensors_header(headings));

  Json entries = Json::array();
  std::vector<float> buffer(kNumbersAtOnce);
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Box& box = pieces[i].box;
    ContentHasher hasher;
    for (int64_t first = 0; first < box.size(); first += kNumbersAtOnce) {
      const std::span numbers = std::span(buffer).first(std::min(kNumbersAtOnce, box.size() - first));
      read(i, first, numbers);
      const std::string_view bytes(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
      hasher.add(bytes);
      file.write(bytes);
    }
    entries.push_back({{"part", pieces[i].part},
                       {"box", {box.first_row, box.rows, box.first_column, box.columns}},
                       {"checksum", hasher.finish()}});
  }
  file.commit();
  Json entry = {{"name", name}, {"state", state}, {"pieces", entries}};
  verify_file(read_entry(folder, entry), true);
  return entry;
}

void write_checkpoint_manifest(const Path& folder, int64_t step, int64_t tokens, const Json& files,
                               const std::vector<int64_t>& skipped_steps) {
  Json manifest = {{"version", kManifestVersion},
                   {"step", step},
                   {"tokens", tokens},
                   {"skipped_steps", skipped_steps},
                   {"files", files}};
  manifest["checksum"] = content_hash(json_line(manifest));
  write_file_atomic(folder / kManifest, json_line(manifest) + "\n");
}

Checkpoint::Checkpoint(const Path& folder) {
  const Path path = folder / kManifest;
  Json manifest = read_json_object(path, kManifestLimitBytes);
  check_format_version(manifest, kManifestVersion, path);
  const Json checksum = manifest.value("checksum", Json());
  manifest.erase("checksum");
  checksum_ = content_hash(json_line(manifest));
  if (checksum != checksum_) refuse("{} does not match its checksum; use another checkpoint", path);

  step_ = manifest.at("step");
  tokens_ = manifest.at("tokens");
  skipped_steps_ = manifest.at("skipped_steps").get<std::vector<int64_t>>();
  const auto contents = std::make_shared<Contents>();
  contents->folder = folder;
  for (const Json& entry : manifest.at("files")) {
    const std::string state = entry.at("state");
    for (const Stored& piece : contents->files[state].emplace_back(read_entry(folder, entry)))
      contents->pieces[{state, piece.part}].push_back(&piece);
  }
  contents_ = contents;
}

void Checkpoint::check_complete(const ModelSpec& spec, const StateNames& optimizer) const {
  for (const Parameter& parameter : parameter_table(spec)) {
    if (parameter.frozen) continue;
    for (const Part& part : parameter.parts) {
      contents_->check_covers(kWeightState, part);
      if (!optimizer) continue;
      for (const std::string& state : optimizer(parameter.name, parameter.is_matrix))
        contents_->check_covers(state, part);
    }
  }
}

void Checkpoint::verify(int64_t share, int64_t shares) const {
  for (const auto& [state, files] : contents_->files) {
    for (int64_t i = share; i < std::ssize(files); i += shares) verify_file(files[i], false);
  }
}

void Checkpoint::verify_weights() const {
  for (const std::vector<Stored>& file : contents_->files.at(kWeightState)) verify_file(file, false);
}

std::unique_ptr<WeightSource> Checkpoint::open(const std::string& state) const {
  return make_weights([contents = contents_, state](const Part& part, const Box& box, float* out) {
    int64_t covered = 0;
    for (const Stored* piece : contents->find(state, part)) {
      const Box common = overlap(box, piece->box);
      if (common.size() == 0) continue;
      const Box within{common.first_row - piece->box.first_row, common.rows,
                       common.first_column - piece->box.first_column, common.columns};
      const int64_t start =
          (common.first_row - box.first_row) * box.columns + common.first_column - box.first_column;
      const auto file = contents->open(piece->file);
      file->read(find_piece(*file, *piece), within, out + start, box.columns);
      covered += common.size();
    }
    if (covered != box.size())
      refuse("{} lacks some of {}; use another checkpoint", contents->folder, part.name);
  });
}

bool is_from_newer_release(const Path& folder) {
  try {
    Json manifest = read_json_object(folder / kManifest, kManifestLimitBytes);
    const Json version = std::exchange(manifest["version"], kManifestVersion);
    // The checksum covers the version, so it holds for ours only if the number is damaged.
    const Json checksum = manifest.value("checksum", Json());
    manifest.erase("checksum");
    return version.is_number_integer() && version > kManifestVersion &&
           checksum != content_hash(json_line(manifest));
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace keel
