#include "model/weights/safetensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/error.h"
#include "base/json.h"
#include "base/units.h"

namespace keel {
namespace {

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr std::string_view kCure = "download or copy it again";

std::string read_header(const InputFile& file) {
  std::string start(std::min<int64_t>(file.size(), 32), '\0');
  file.read(0, start.data(), std::ssize(start));
  if (start.starts_with("version https://git-lfs")) {
    refuse("{} is a Git LFS pointer, not the weights; run `git lfs pull` in that folder", file.path());
  }
  if (file.size() <= kLengthBytes)
    refuse("{} is truncated: it has {} bytes; {}", file.path(), file.size(), kCure);
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (start[kLengthBytes] != '{') {
    refuse("{} does not start like a safetensors file; {}", file.path(), kCure);
  }
  if (length > kMaxHeaderBytes) {
    refuse("{} claims a header of {} bytes, and one may have at most {}; {}", file.path(), length,
           format_count(kMaxHeaderBytes), kCure);
  }
  if (std::cmp_greater(length, file.size() - kLengthBytes)) {
    refuse("{} is truncated: it ends within its header of {} bytes; {}", file.path(), length, kCure);
  }
  std::string header(length, '\0');
  file.read(kLengthBytes, header.data(), std::ssize(header));
  return header;
}

// A list of counts below 2^56, or nothing.
std::optional<std::vector<int64_t>> read_counts(const Json& entry, const char* key) {
  const auto is_count = [](const Json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() >> 56 == 0;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::ranges::all_of(*list, is_count)) return {};
  return list->get<std::vector<int64_t>>();
}

StoredTensor read_entry(const Path& path, const std::string& name, const Json& entry, int64_t data_start) {
  const auto shape = read_counts(entry, "shape");
  const auto range = read_counts(entry, "data_offsets");
  if (!shape || !range || range->size() != 2 || range->front() > range->back() ||
      !entry.value("dtype", Json()).is_string()) {
    refuse("{}: the header's entry for {} lacks a valid dtype, shape or data_offsets; {}", path, name, kCure);
  }
  StoredTensor tensor{entry["dtype"], *shape, data_start + range->front(), range->back() - range->front()};
  if (const auto dtype = find_dtype(tensor.dtype)) {
    int64_t bytes = dtype_bytes(*dtype);
    const auto overflows = [&](int64_t size) { return __builtin_mul_overflow(bytes, size, &bytes); };
    if (std::ranges::any_of(tensor.shape, overflows) || bytes != tensor.bytes) {
      refuse("{}: {} has {} bytes, which is not {} of {}; {}", path, name, tensor.bytes,
             format_shape(tensor.shape), tensor.dtype, kCure);
    }
  }
  return tensor;
}

}  // namespace

SafetensorsFile::SafetensorsFile(const Path& path) : file_(path) {
  const std::string text = read_header(file_);
  const Json header = parse_json(text, fmt::format("{} is damaged ({}); its header", path, kCure));
  const int64_t data_start = kLengthBytes + std::ssize(text);
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const StoredTensor& tensor = tensors_[name] = read_entry(path, name, entry, data_start);
    ranges.emplace_back(tensor.offset, tensor.bytes);
  }

  std::ranges::sort(ranges);
  int64_t end = data_start;
  for (const auto& [offset, bytes] : ranges) {
    if (offset != end) refuse("{}: its tensors overlap or leave a gap at byte {}; {}", path, end, kCure);
    end += bytes;
  }
  if (end != file_.size()) {
    refuse("{} is {}: it has {} bytes, and its header describes {}; {}", path,
           end > file_.size() ? "truncated" : "too long", format_count(file_.size()), format_count(end),
           kCure);
  }
}

void read_stored_box(const InputFile& file, const StoredTensor& tensor, const Box& box, float* out,
                     int64_t out_stride) {
  const std::optional<DType> dtype = find_dtype(tensor.dtype);
  if (!dtype) fail("{}: cannot read numbers of type {}", file.path(), tensor.dtype);
  const int64_t width = dtype_bytes(*dtype);
  const int64_t row_bytes =
      (tensor.shape.size() > 1 ? shape_size(tensor.shape) / tensor.shape[0] : 1) * width;
  if (dtype == DType::kFloat32 && box.columns == out_stride && box.columns * width == row_bytes)
    return file.read(tensor.offset + box.first_row * row_bytes, out, box.rows * row_bytes);
  // Whole rows are read, a megabyte at a time: a call a row would crawl on a network file system.
  const int64_t rows_at_once = std::min(ceil_div(1 << 20, row_bytes), box.rows);
  std::vector<char> buffer(rows_at_once * row_bytes);
  for (int64_t first = 0; first < box.rows; first += rows_at_once) {
    const int64_t rows = std::min(rows_at_once, box.rows - first);
    file.read(tensor.offset + (box.first_row + first) * row_bytes, buffer.data(), rows * row_bytes);
    for (int64_t row = 0; row < rows; ++row) {
      to_float32(*dtype, &buffer[row * row_bytes + box.first_column * width],
                 {out + (first + row) * out_stride, static_cast<size_t>(box.columns)});
    }
  }
}

TensorHeading tensor_heading(std::string name, const std::vector<int64_t>& shape, DType dtype) {
  return {std::move(name), shape, std::string(dtype_code(dtype)), shape_size(shape) * dtype_bytes(dtype)};
}

std::string safetensors_header(const std::vector<TensorHeading>& tensors) {
  // transformers 4 refuses a file that does not name its framework.
  std::string text = R"({"__metadata__":{"format":"pt"})";
  int64_t offset = 0;
  for (const TensorHeading& tensor : tensors) {
    const int64_t end = offset + tensor.bytes;
    const Json entry = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    text += fmt::format(",{}:{}", json_line(tensor.name), json_line(entry));
    offset = end;
  }
  text += '}';
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

std::string format_shape(const std::vector<int64_t>& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

int64_t shape_size(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

}  // namespace keel
