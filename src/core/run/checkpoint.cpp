#include "core/run/checkpoint.h"

#include <algorithm>
#include <mutex>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/base/signals.h"

namespace keel {

struct Checkpoint::Contents {
  struct Stored {
    Path file;
    Box box;
    std::string checksum;
  };

  const std::vector<Stored>& find(const std::string& state, const Part& part) const {
    const auto found = pieces.find({state, part.name});
    if (found == pieces.end())
      refuse("{} lacks the {} of {}; use another checkpoint", folder, state, part.name);
    return found->second;
  }

  // The file of a piece, and the piece within it.
  std::pair<std::shared_ptr<const SafetensorsFile>, StoredTensor> open(const Stored& piece,
                                                                       const Part& part) const {
    constexpr size_t kMaxOpenFiles = 128;
    const std::scoped_lock lock(mutex);
    if (open_files.size() >= kMaxOpenFiles) open_files.clear();
    auto& file = open_files[piece.file];
    if (!file) file = std::make_shared<const SafetensorsFile>(piece.file);
    const auto found = file->tensors().find(part.name);
    if (found == file->tensors().end() || found->second.dtype != dtype_code(DType::kFloat32) ||
        found->second.shape != std::vector{piece.box.rows, piece.box.columns}) {
      refuse("{} does not hold {} as the manifest describes it; use another checkpoint", piece.file,
             part.name);
    }
    return {file, found->second};
  }

  Path folder;
  std::map<std::pair<std::string, std::string>, std::vector<Stored>> pieces;  // by state and part
  mutable std::mutex mutex;
  mutable std::map<Path, std::shared_ptr<const SafetensorsFile>> open_files;
};

namespace {

constexpr int kVersion = 1;
constexpr const char* kManifest = "manifest.json";

Box overlap(const Box& a, const Box& b) {
  const int64_t row = std::max(a.first_row, b.first_row);
  const int64_t column = std::max(a.first_column, b.first_column);
  return {row, std::max<int64_t>(std::min(a.first_row + a.rows, b.first_row + b.rows) - row, 0), column,
          std::max<int64_t>(std::min(a.first_column + a.columns, b.first_column + b.columns) - column, 0)};
}

class StateSource : public WeightSource {
 public:
  StateSource(std::shared_ptr<const Checkpoint::Contents> contents, std::string state)
      : contents_(std::move(contents)), state_(std::move(state)) {}

  void read(const Part& part, const Box& box, float* out) const override {
    int64_t covered = 0;
    for (const auto& piece : contents_->find(state_, part)) {
      const Box common = overlap(box, piece.box);
      if (common.size() == 0) continue;
      const auto [file, tensor] = contents_->open(piece, part);
      file->read(
          tensor,
          {common.first_row - piece.box.first_row, common.rows, common.first_column - piece.box.first_column,
           common.columns},
          out + (common.first_row - box.first_row) * box.columns + (common.first_column - box.first_column),
          box.columns);
      covered += common.size();
    }
    if (covered != box.size())
      refuse("{} lacks some of {}; use another checkpoint", contents_->folder, part.name);
  }

 private:
  std::shared_ptr<const Checkpoint::Contents> contents_;
  std::string state_;
};

std::string stored_checksum(const InputFile& file, const StoredTensor& tensor) {
  ContentHasher hasher;
  std::string buffer;
  for (int64_t done = 0; done < tensor.bytes; done += std::ssize(buffer)) {
    throw_if_stop_requested();
    buffer.resize(std::min<int64_t>(tensor.bytes - done, 1 << 20));
    file.read(tensor.offset + done, buffer.data(), std::ssize(buffer));
    hasher.add(buffer);
  }
  return hasher.finish();
}

}  // namespace

Json write_checkpoint_file(const Path& folder, const std::string& state, int64_t rank,
                           const std::vector<Piece>& pieces,
                           const std::function<const float*(size_t)>& numbers) {
  std::vector<TensorHeading> headings;
  headings.reserve(pieces.size());
  for (const Piece& piece : pieces) headings.push_back({piece.part, {piece.box.rows, piece.box.columns}});
  const std::string name = fmt::format("{}-{:05}.safetensors", state, rank);
  AtomicFile file(folder / name);
  file.write(safetensors_header(headings, DType::kFloat32));

  Json entries = Json::array();
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Box& box = pieces[i].box;
    const std::string_view bytes(reinterpret_cast<const char*>(numbers(i)), box.size() * sizeof(float));
    file.write(bytes);
    entries.push_back({{"part", pieces[i].part},
                       {"box", {box.first_row, box.rows, box.first_column, box.columns}},
                       {"checksum", content_hash(bytes)}});
  }
  file.commit();
  return {{"name", name}, {"state", state}, {"pieces", entries}};
}

void write_checkpoint_manifest(const Path& folder, int64_t step, int64_t tokens, const Json& files) {
  Json manifest = {{"version", kVersion}, {"step", step}, {"tokens", tokens}, {"files", files}};
  manifest["checksum"] = content_hash(json_line(manifest));
  write_file_atomic(folder / kManifest, json_line(manifest) + "\n");
}

Checkpoint::Checkpoint(const Path& folder) {
  const Path path = folder / kManifest;
  Json manifest = read_json_object(path);
  check_format_version(manifest, kVersion, path);
  const Json checksum = manifest.value("checksum", Json());
  manifest.erase("checksum");
  if (checksum != content_hash(json_line(manifest)))
    refuse("{} does not match its checksum; use another checkpoint", path);

  step_ = manifest.at("step");
  tokens_ = manifest.at("tokens");
  const auto contents = std::make_shared<Contents>();
  contents->folder = folder;
  for (const Json& file : manifest.at("files")) {
    for (const Json& piece : file.at("pieces")) {
      const Json& box = piece.at("box");
      contents->pieces[{file.at("state"), piece.at("part")}].push_back(
          {folder / file.at("name").get<std::string>(),
           {box.at(0), box.at(1), box.at(2), box.at(3)},
           piece.at("checksum")});
    }
  }
  contents_ = contents;
}

void Checkpoint::verify(const std::string& state, const ModelSpec& spec) const {
  for (const Part& part : all_parts(spec)) {
    int64_t covered = 0;
    int64_t stored = 0;
    for (const Contents::Stored& piece : contents_->find(state, part)) {
      const auto [file, tensor] = contents_->open(piece, part);
      if (stored_checksum(file->file(), tensor) != piece.checksum) {
        refuse("{}: {} does not match its checksum; use another checkpoint", piece.file, part.name);
      }
      covered += overlap(piece.box, whole(part)).size();
      stored += piece.box.size();
    }
    if (covered != whole(part).size() || stored != covered) {
      refuse("{}: {} does not have the shape that the run's config.json calls for; restore that file",
             contents_->folder, part.name);
    }
  }
}

std::unique_ptr<WeightSource> Checkpoint::open(const std::string& state) const {
  return std::make_unique<StateSource>(contents_, state);
}

bool is_from_newer_release(const Path& folder) {
  try {
    const Json version = read_json_object(folder / kManifest).value("version", Json());
    return version.is_number_integer() && version > kVersion;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace keel
