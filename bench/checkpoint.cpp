// bench_checkpoint ACTION FOLDER TENSOR PIPELINE DATA [RANK...] plays one part in saving or loading the model
// of FOLDER/config.json, with the real code, and prints what that cost as a line of JSON.
//
//   write    All ranks write their files. Those of the RANKs hold zeros, and the others are sparse.
//   commit   The supervisor turns their messages into the manifest.
//   load     The RANK verifies its share of the files, and reads its weights and optimizer state.
//   export   One thread reads the attention of the first two blocks, as an export does.
#include "run/checkpoint.h"

#include <fstream>

#include "base/console.h"
#include "base/json.h"
#include "base/system.h"
#include "layout/rank_share.h"
#include "run/packet.h"
#include "run/results.h"
#include "support/open_counter.h"

namespace keel {
namespace {

constexpr std::array kStates = {kWeightState, kFirstMoment, kSecondMoment};

int64_t bytes_read() {
  std::string label;
  int64_t bytes = 0;
  std::ifstream("/proc/self/io") >> label >> bytes;
  return bytes;
}

class Meter {
 public:
  Json report() const {
    return {{"seconds", clock_.seconds()},
            {"memory_bytes", peak_resident_bytes() - resident_bytes_},
            {"read_bytes", bytes_read() - read_bytes_}};
  }

 private:
  int64_t resident_bytes_ = peak_resident_bytes();
  int64_t read_bytes_ = bytes_read();
  Stopwatch clock_;
};

std::vector<LocalPart> owned_parts(const ModelSpec& spec, const Mesh& mesh) {
  std::vector<LocalPart> parts;
  for (const LocalParameter& parameter : RankShare(spec, mesh).parameters)
    std::ranges::move(parameter.owned_parts(), std::back_inserter(parts));
  return parts;
}

SavedFiles write_rank(const Path& folder, int64_t rank, const std::vector<PartBox>& pieces, bool is_sparse) {
  SavedFiles saved;
  if (!is_sparse) {
    for (const char* state : kStates)
      write_checkpoint_file(folder, state, rank, pieces, [](auto...) {}, saved.files);
    return saved;
  }
  std::vector<TensorHeading> headings;
  int64_t bytes = 0;
  for (const auto& [part, box] : pieces)
    bytes += headings.emplace_back(tensor_heading(part, {box.rows, box.columns}, DType::kFloat32)).bytes;
  const std::string header = safetensors_header(headings);
  FileSet& set = saved.files.emplace_back(pieces);
  for (const char* state : kStates) {
    const Path file = folder / state_file_name(state, rank);
    std::ofstream(file) << header;
    fs::resize_file(file, header.size() + bytes);
    set.files.push_back({state, std::string(32, '0')});
  }
  return saved;
}

Json write_all_ranks(const Path& folder, const ModelSpec& spec, const Layout& layout,
                     const std::vector<int64_t>& whole_ranks) {
  std::ofstream messages(folder / "messages");
  int64_t count = 0;
  for (int64_t rank = 0; rank < layout.ranks(); ++rank) {
    std::vector<PartBox> pieces;
    for (const LocalPart& part : owned_parts(spec, Mesh(layout, rank))) {
      if (part.is_first_copy) pieces.push_back({part.part.name, part.box});
    }
    count += std::ssize(pieces) * std::ssize(kStates);
    const Packet sent =
        Packet::of(write_rank(folder, rank, pieces, std::ranges::count(whole_ranks, rank) == 0));
    messages << sent.body.size() << ' ' << sent.body;
  }
  return {{"pieces", count}, {"message_bytes", std::streamoff(messages.tellp())}};
}

Json commit(const Path& folder, int64_t count) {
  const Meter meter;
  std::vector<Packet> packets(count, Packet::of(SavedFiles()));
  std::ifstream messages(folder / "messages");
  for (Packet& packet : packets) {
    std::streamsize size = 0;
    messages >> size;
    packet.body.resize(size);
    messages.ignore().read(packet.body.data(), size);
  }
  std::vector<SavedFiles> saved = all_as<SavedFiles>(std::exchange(packets, {}));
  std::vector<RankFiles> ranks;
  for (SavedFiles& rank : saved) ranks.push_back(std::move(rank.files));
  write_manifest(folder, 1, 1, ranks);
  return meter.report();
}

Json with_opens(Json report, OpenCounter& opens) {
  report.update({{"opens", opens.counts().total}, {"most_open", opens.counts().most_at_once}});
  return report;
}

// The numbers are dropped at once, so that the memory is only what loading adds to the rank's tensors.
int64_t read_rows(const WeightSource& source, const Part& part, const Box& box) {
  for (const Box& rows : row_blocks(part, box.first_row, box.first_row + box.rows))
    source.read_box(part, {rows.first_row, rows.rows, box.first_column, box.columns});
  return box.size() * dtype_bytes(DType::kFloat32);
}

Json load(const Path& folder, const ModelSpec& spec, const Mesh& mesh) {
  const std::vector<LocalPart> parts = owned_parts(spec, mesh);
  OpenCounter opens(folder);
  const Meter meter;
  const Checkpoint checkpoint(folder);
  const Json opening = meter.report();
  checkpoint.verify(mesh.rank(), mesh.ranks());
  int64_t bytes = 0;
  for (const char* state : kStates) {
    const auto source = checkpoint.open(state);
    for (const LocalPart& part : parts) bytes += read_rows(*source, part.part, part.box);
  }
  Json report = with_opens(meter.report(), opens);
  report.update({{"manifest_seconds", opening.at("seconds")}, {"wanted_bytes", bytes}});
  return report;
}

Json read_for_export(const Path& folder, const ModelSpec& spec) {
  OpenCounter opens(folder);
  const Meter meter;
  const auto source = Checkpoint(folder).open(kWeightState);
  int64_t bytes = 0;
  for (const Part& part : all_parts(spec)) {
    if (part.name.starts_with("blocks.2.")) break;
    if (part.hub.name.find("self_attn") == std::string::npos) continue;
    for (const Box& box : row_blocks(part, 0, part.rows)) {
      bytes += read_rows(*source, part, box);
      opens.counts();
    }
  }
  Json report = with_opens(meter.report(), opens);
  report["wanted_bytes"] = bytes;
  return report;
}

Json act(const std::vector<std::string>& given) {
  const std::string& action = given.at(0);
  const Path folder = given.at(1);
  const ModelSpec spec = load_model_spec(folder);
  const Layout layout{.tensor = std::stoll(given.at(2)),
                      .pipeline = std::stoll(given.at(3)),
                      .data = std::stoll(given.at(4))};
  std::vector<int64_t> ranks;
  for (size_t i = 5; i < given.size(); ++i) ranks.push_back(std::stoll(given[i]));
  if (action == "write") return write_all_ranks(folder, spec, layout, ranks);
  if (action == "commit") return commit(folder, layout.ranks());
  if (action == "load") return load(folder, spec, Mesh(layout, ranks.at(0)));
  if (action == "export") return read_for_export(folder, spec);
  fail("{} is not an action; use write, commit, load or export", action);
}

}  // namespace
}  // namespace keel

int main(int argc, char** argv) try {
  keel::print_json(keel::act({argv + 1, argv + argc}));
  return 0;
} catch (const std::exception& error) {
  keel::print_note(error.what());
  return 1;
}
