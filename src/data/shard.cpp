#include "data/shard.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/signals.h"
#include "base/units.h"

namespace keel {
namespace {

// The start, the type of id, the count of sequences and the count of document boundaries.
constexpr int64_t kHeaderBytes = 34;
constexpr size_t kMagicBytes = 9;
constexpr int64_t kBlockValues = 1 << 14;

[[noreturn]] void refuse_damaged(const InputFile& file, std::string_view problem) {
  refuse("{}: {}; the shard is truncated or damaged, so copy or prepare it again", file.path(), problem);
}

void check_range(const InputFile& file, int64_t first, int64_t count, int64_t tokens) {
  if (first < 0 || count < 0 || first + count > tokens)
    refuse_damaged(file, fmt::format("has no tokens from {} to {}", first, first + count));
}

template <class T>
std::vector<T> read_values(const InputFile& file, int64_t offset, int64_t count) {
  std::vector<T> values(count);
  file.read(offset, values.data(), count * static_cast<int64_t>(sizeof(T)));
  return values;
}

template <class T>
bool is_id(T value) {
  if constexpr (std::is_integral_v<T>) {
    return value >= 0 && std::in_range<TokenId>(value);
  } else {
    return value >= 0 && value < 0x1p31 && value == std::floor(value);
  }
}

template <class T>
void append_ids(const InputFile& file, int64_t first, int64_t count, std::vector<TokenId>& ids) {
  const std::vector<T> values = read_values<T>(file, first * static_cast<int64_t>(sizeof(T)), count);
  const auto wrong = std::ranges::find_if_not(values, [](T value) { return is_id(value); });
  if (wrong != values.end()) refuse_damaged(file, fmt::format("holds {}, which is not a token id", *wrong));
  ids.insert(ids.end(), values.begin(), values.end());
}

struct IdReader {
  int64_t bytes;
  void (*append)(const InputFile&, int64_t, int64_t, std::vector<TokenId>&);
};

template <class... T>
constexpr std::array kReadersOf = {IdReader{sizeof(T), append_ids<T>}...};

// In the order of IdType.
constexpr auto kIdReaders = kReadersOf<uint8_t, int8_t, int16_t, int32_t, int64_t, double, float, uint16_t>;

}  // namespace

// After the header come a 4-byte length a sequence, an 8-byte offset a sequence, and for each document the
// 8-byte number of its first sequence, closed by the count of sequences.
struct Shard::Files {
  InputFile index;
  InputFile data;
  std::optional<InputFile> mask;
  IdReader id{};
  int64_t sequences = 0;
  int64_t documents = 0;

  std::vector<int32_t> lengths(int64_t first, int64_t count) const {
    return read_values<int32_t>(index, kHeaderBytes + first * 4, count);
  }
  std::vector<int64_t> offsets(int64_t first, int64_t count) const {
    return read_values<int64_t>(index, kHeaderBytes + sequences * 4 + first * 8, count);
  }
  std::vector<int64_t> boundaries(int64_t first, int64_t count) const {
    return read_values<int64_t>(index, kHeaderBytes + sequences * 12 + first * 8, count);
  }

  void read_header();
  void check_ends() const;
};

void Shard::Files::read_header() {
  std::string header(std::min(kHeaderBytes, index.size()), '\0');
  index.read(0, header.data(), std::ssize(header));
  if (!kIndexStart.starts_with(header.substr(0, kMagicBytes))) {
    refuse(
        "{}: does not start with MMIDIDX, so it is not a Megatron index; write it with megatron-core's "
        "IndexedDatasetBuilder or keel prepare",
        index.path());
  }
  if (index.size() < kHeaderBytes) refuse_damaged(index, "ends inside its header");
  if (!header.starts_with(kIndexStart)) refuse_damaged(index, "has a version other than 1");
  const size_t code = static_cast<uint8_t>(header[kIndexStart.size()]);
  if (code < 1 || code > kIdReaders.size())
    refuse_damaged(index, fmt::format("has the unknown dtype {}", code));
  id = kIdReaders[code - 1];

  const std::vector<int64_t> counts = read_values<int64_t>(index, kHeaderBytes - 16, 2);
  if (counts[0] < 0 || counts[1] < 1 || std::ranges::max(counts) > index.size()) {
    refuse_damaged(index, "is too short for the counts in its header");
  }
  sequences = counts[0];
  documents = counts[1] - 1;
  const int64_t expected = kHeaderBytes + sequences * 12 + (documents + 1) * 8;
  if (sequences > 0 && index.size() == expected + sequences) {
    refuse("{}: is multimodal, and Keel trains on text; write it with multimodal=False", index.path());
  }
  if (index.size() != expected) {
    refuse_damaged(index, fmt::format("has {} bytes, and its header calls for {}", index.size(), expected));
  }
}

void Shard::Files::check_ends() const {
  if (documents == 0 && sequences > 0) {
    refuse("{}: marks no documents; its writer must call end_document() after each one", index.path());
  }
  if (boundaries(0, 1)[0] != 0 || boundaries(documents, 1)[0] != sequences) {
    refuse_damaged(index, "has documents that do not cover its sequences");
  }
  __int128_t end = 0;
  if (sequences > 0) {
    if (offsets(0, 1)[0] != 0) refuse_damaged(index, "has a first sequence that is not at offset 0");
    end = __int128_t{offsets(sequences - 1, 1)[0]} + lengths(sequences - 1, 1)[0] * id.bytes;
  }
  if (end != data.size() || end % id.bytes != 0) {
    refuse_damaged(data, fmt::format("has {} bytes, and its index calls for {}", data.size(), end));
  }
}

Path with_suffix(const Path& prefix, std::string_view suffix) { return Path(prefix) += suffix; }

Shard Shard::open(const Path& prefix) {
  auto files = std::make_shared<Files>(Files{.index = InputFile(with_suffix(prefix, kIndexSuffix)),
                                             .data = InputFile(with_suffix(prefix, kTokensSuffix))});
  files->read_header();
  files->check_ends();
  if (const Path path = with_suffix(prefix, kMaskSuffix); fs::exists(path)) {
    const InputFile& mask = files->mask.emplace(path);
    if (mask.size() * files->id.bytes != files->data.size())
      refuse_damaged(mask, "does not have a byte for each token");
  }
  Shard shard;
  shard.files_ = std::move(files);
  return shard;
}

int64_t Shard::documents() const { return files_->documents; }

int64_t Shard::tokens() const { return files_->data.size() / files_->id.bytes; }

std::vector<TokenId> Shard::document(int64_t index) const {
  const std::vector<int64_t> starts = document_starts(index, 2);
  std::vector<TokenId> ids;
  read_tokens(starts[0], starts[1] - starts[0], ids);
  return ids;
}

std::vector<TokenId> Shard::labels(int64_t index) const {
  std::vector<TokenId> labels = document(index);
  if (labels.empty()) return labels;
  const std::string mask = read_mask(document_start(index), std::ssize(labels));
  for (size_t i = 1; i < labels.size(); ++i)
    labels[i - 1] = mask.empty() || mask[i] != 0 ? labels[i] : kNoLabel;
  labels.back() = kNoLabel;
  return labels;
}

int64_t Shard::document_start(int64_t index) const { return document_starts(index, 1)[0]; }

std::vector<int64_t> Shard::document_starts(int64_t first, int64_t count) const {
  const Files& files = *files_;
  if (first < 0 || count < 1 || first + count > files.documents + 1) {
    refuse_damaged(files.index, fmt::format("has no document {}", first + count - 1));
  }
  std::vector<int64_t> starts = files.boundaries(first, count);
  const int64_t last_sequence = starts.back();
  if (starts.front() < 0 || last_sequence > files.sequences || !std::ranges::is_sorted(starts)) {
    refuse_damaged(files.index, fmt::format("has documents out of order near document {}", first));
  }
  std::vector<int64_t> offsets;
  int64_t offsets_from = 0;
  int64_t previous = 0;
  for (int64_t& start : starts) {
    const int64_t sequence = start;
    int64_t offset = files.data.size();
    if (sequence < files.sequences) {
      if (sequence >= offsets_from + std::ssize(offsets)) {
        offsets_from = sequence;
        const int64_t wanted = std::min(last_sequence + 1, files.sequences) - sequence;
        offsets = files.offsets(sequence, std::min(wanted, kBlockValues));
      }
      offset = offsets[sequence - offsets_from];
    }
    if (offset < previous || offset > files.data.size() || offset % files.id.bytes != 0) {
      refuse_damaged(files.index, fmt::format("has an impossible offset for sequence {}", sequence));
    }
    previous = offset;
    start = offset / files.id.bytes;
  }
  return starts;
}

void Shard::read_tokens(int64_t first, int64_t count, std::vector<TokenId>& ids) const {
  check_range(files_->data, first, count, tokens());
  files_->id.append(files_->data, first, count, ids);
}

std::string Shard::read_mask(int64_t first, int64_t count) const {
  if (!files_->mask) return {};
  check_range(*files_->mask, first, count, tokens());
  std::string mask(count, '\0');
  files_->mask->read(first, mask.data(), count);
  return mask;
}

void Shard::check_index() const {
  const Files& files = *files_;
  int64_t expected = 0;
  for (int64_t first = 0; first < files.sequences; first += kBlockValues) {
    throw_if_stop_requested();
    const int64_t count = std::min(kBlockValues, files.sequences - first);
    const std::vector<int32_t> lengths = files.lengths(first, count);
    const std::vector<int64_t> offsets = files.offsets(first, count);
    for (int64_t i = 0; i < count; ++i) {
      if (lengths[i] < 0 || offsets[i] != expected) {
        refuse_damaged(files.index,
                       fmt::format("has lengths and offsets that disagree at sequence {}", first + i));
      }
      expected += lengths[i] * files.id.bytes;
    }
  }
}

std::span<const TokenId> TokenWindow::read(int64_t first, int64_t count) {
  constexpr int64_t kWindowTokens = 4096;
  if (first < first_ || first + count > first_ + std::ssize(ids_)) {
    ids_.clear();
    first_ = first;
    shard_.read_tokens(first, std::max(count, std::min(kWindowTokens, shard_.tokens() - first)), ids_);
  }
  return std::span(ids_).subspan(first - first_, count);
}

void check_ids(std::span<const TokenId> ids, int64_t vocabulary, const Path& prefix, int64_t document) {
  const auto beyond = std::ranges::find_if(ids, [&](TokenId id) { return id >= vocabulary; });
  if (beyond == ids.end()) return;
  refuse(
      "{}: document {} holds the id {}, and the model's tokenizer has only {} tokens; the shard comes from "
      "another tokenizer, so prepare its text again with this model",
      with_suffix(prefix, kTokensSuffix), document + 1, *beyond, format_count(vocabulary));
}

}  // namespace keel
