#include "model/export/gguf/file.h"

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "model/export/gguf/vocabulary.h"
#include "model/weights/chunk_writer.h"
#include "model/weights/rounding.h"

namespace keel::gguf {
namespace {

constexpr uint32_t kVersion = 3;
constexpr int64_t kQuantizationVersion = 2;
constexpr int64_t kAlignment = 32;  // of each tensor's start
constexpr int64_t kNumbersAtOnce = 1 << 20;

int64_t tensor_bytes(const Tensor& tensor) { return stored_bytes(tensor.type, shape_size(tensor.shape)); }

std::string padding_after(int64_t bytes) { return std::string(round_up(bytes, kAlignment) - bytes, '\0'); }

// `count` whole rows from `first` on, converted, rounded if `type` has 16 bits, and in the part's own order.
std::vector<float> read_rows(const WeightSource& weights, const Rows& rows, TensorType type, int64_t first,
                             int64_t count) {
  const Box box{first, count, 0, rows.part.columns};
  std::vector<float> numbers = weights.read_box(rows.part, box);
  for (float& number : numbers) {
    if (rows.adds_one) number += 1;
    if (rows.is_log_rate) number = -std::exp(number);
    number *= rows.scale;
  }
  if (const std::optional<DType> plain = plain_dtype(type))
    round_stochastically(*plain, rows.part, box, numbers.data());
  return numbers;
}

[[noreturn]] void refuse_not_finite(const Part& part) {
  refuse("{} has NaN or infinite numbers; export an earlier checkpoint", part.hub.name);
}

std::string encoded(const Rows& rows, TensorType type, std::span<const float> numbers) {
  std::string stored;
  if (encode(type, numbers, stored)) return stored;
  if (!std::ranges::all_of(numbers, [](float number) { return std::isfinite(number); }))
    refuse_not_finite(rows.part);
  refuse("{} has numbers too large for {}; use --dtype bf16 or f32", rows.part.hub.name, type_name(type));
}

std::vector<float> shuffled(std::vector<float> numbers, const Shuffle& shuffle) {
  if (shuffle.rows == 1 || shuffle.columns == 1) return numbers;
  const int64_t cells = shuffle.rows * shuffle.columns;
  std::vector<float> moved(numbers.size());
  for (int64_t cell = 0; cell < std::ssize(numbers) / shuffle.run; ++cell) {
    const int64_t within = cell % cells;
    const int64_t from = cell - within + within % shuffle.rows * shuffle.columns + within / shuffle.rows;
    std::copy_n(&numbers[from * shuffle.run], shuffle.run, &moved[cell * shuffle.run]);
  }
  return moved;
}

// llama.cpp changes the tokenizer of a model whose name has "phi3" or "phi-3" in it, and may then not load.
std::string harmless_name(std::string name) {
  for (size_t at = 0; at < name.size(); ++at) {
    const char* rest = name.c_str() + at;
    if (strncasecmp(rest, "phi3", 4) == 0 || strncasecmp(rest, "phi-3", 5) == 0) name.insert(at + 3, " ");
  }
  return name;
}

void add_card(const Card& card, Metadata& out) {
  out.add_text("general.description", card.description);
  out.add_texts("general.tags", card.tags);
  const auto add_if_known = [&](const char* key, const std::string& value) {
    if (!value.empty()) out.add_text(key, value);
  };
  add_if_known("general.license", card.license);
  add_if_known("general.license.name", card.license_name);
  add_if_known("general.license.link", card.license_link);
  if (!card.base_model) return;
  const size_t slash = card.base_model->find('/');
  out.add_count("general.base_model.count", 1);
  out.add_text("general.base_model.0.name", card.base_model->substr(slash + 1));
  if (slash != std::string::npos)
    out.add_text("general.base_model.0.organization", card.base_model->substr(0, slash));
  add_if_known("general.base_model.0.version", card.base_commit);
}

}  // namespace

File::File(const Path& folder, const ModelSpec& spec, const Tokenizer& tokenizer, TensorType matrices)
    : matrices_(matrices),
      // Keel never generates the ids beyond the tokenizer's, and llama.cpp would if it had their rows.
      architecture_(describe_architecture(spec, folder / "config.json", tokenizer.size(), matrices)),
      strips_like_phi3_(strips_like_phi3(tokenizer)) {
  add_vocabulary(folder, tokenizer, tokenizer_);
  add_markers(folder, tokenizer, tokenizer_);
}

int64_t File::bytes() const {
  int64_t total = std::ssize(tokenizer_.bytes());
  for (const Tensor& tensor : architecture_.tensors) total += tensor_bytes(tensor);
  return total;
}

std::string File::header(const WeightSource& weights, const Card& card) const {
  Metadata metadata;
  metadata.add_text("general.architecture", architecture_.name);
  metadata.add_text("general.type", "model");
  metadata.add_count("general.file_type", file_type(matrices_));
  metadata.add_count("general.quantization_version", kQuantizationVersion);
  metadata.add_text("general.name",
                    harmless_name(card.name) + (strips_like_phi3_ ? " (Phi-3 tokenizer)" : ""));
  add_card(card, metadata);
  metadata.add_all(architecture_.settings);
  for (const auto& [key, parts] : architecture_.learned_settings) {
    std::vector<float> numbers;
    for (const Part& part : parts) {
      numbers.push_back(weights.read_box(part, whole(part)).at(0));
      if (!std::isfinite(numbers.back())) refuse_not_finite(part);
    }
    metadata.add_reals(key, numbers);
  }
  metadata.add_all(tokenizer_);

  std::string bytes = "GGUF";
  append_values(bytes, kVersion, uint64_t{architecture_.tensors.size()}, metadata.count());
  bytes += metadata.bytes();
  int64_t offset = 0;
  for (const Tensor& tensor : architecture_.tensors) {
    append_values(bytes, tensor.name, static_cast<uint32_t>(tensor.shape.size()), tensor.shape, tensor.type,
                  offset);
    offset += round_up(tensor_bytes(tensor), kAlignment);
  }
  return bytes + padding_after(std::ssize(bytes));
}

void File::write(const WeightSource& weights, const Card& card, const Path& out, int64_t threads) const {
  std::vector<FileChunk> chunks = {ready_chunk(header(weights, card))};
  for (const Tensor& tensor : architecture_.tensors) {
    std::string constant;
    append_values(constant, tensor.constant);
    chunks.push_back(ready_chunk(constant));
    for (const Rows& rows : tensor.rows) {
      const int64_t columns = rows.part.columns;
      const int64_t at_once =
          round_up(ceil_div(kNumbersAtOnce, columns), ceil_div(rows.shuffle.size(), columns));
      for (int64_t first = 0; first < rows.count; first += at_once) {
        const int64_t count = std::min(at_once, rows.count - first);
        const auto make = [&weights, &rows, type = tensor.type, first, count] {
          return encoded(rows, type,
                         shuffled(read_rows(weights, rows, type, rows.first + first, count), rows.shuffle));
        };
        chunks.push_back({stored_bytes(tensor.type, count * columns), make});
      }
    }
    chunks.push_back(ready_chunk(padding_after(tensor_bytes(tensor))));
  }
  ChunkWriter(bytes(), threads).write_file(chunks, out);
}

std::unique_ptr<WeightSource> File::rounded(const WeightSource& weights) const {
  std::map<std::string, std::pair<const Rows*, TensorType>> places;
  for (const Tensor& tensor : architecture_.tensors) {
    if (tensor.type == TensorType::kF32) continue;
    for (const Rows& rows : tensor.rows) places[rows.part.name] = {&rows, tensor.type};
  }
  return make_weights([places, &weights](const Part& part, const Box& box, float* out) {
    if (!places.contains(part.name)) return weights.read(part, box, out);
    const auto [rows, type] = places.at(part.name);
    // Only the order within a row decides which numbers share a block of q8_0.
    const Shuffle shuffle = rows->shuffle.size() <= part.columns ? rows->shuffle : Shuffle();
    std::vector<float> numbers = shuffled(read_rows(weights, *rows, type, box.first_row, box.rows), shuffle);
    decode(type, encoded(*rows, type, numbers), numbers);
    numbers = shuffled(std::move(numbers), shuffle.inverse());
    for (int64_t row = 0; row < box.rows; ++row) {
      for (int64_t column = box.first_column; column < box.first_column + box.columns; ++column)
        *out++ = numbers[row * part.columns + column] / rows->scale;
    }
  });
}

}  // namespace keel::gguf
