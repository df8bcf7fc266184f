#include "scheduler/listing/fields.h"

#include <fmt/format.h>

#include "base/hash.h"

namespace keel {
namespace {

constexpr size_t kMostLabelBytes = 100;
constexpr int64_t kMostGpuIndex = 255;

}  // namespace

std::optional<int64_t> whole_number_in(std::string_view text) {
  if (text.find_first_not_of("0123456789") != std::string_view::npos) return {};
  const std::optional<double> value = parse_number(text);
  return value ? std::optional(static_cast<int64_t>(*value)) : std::nullopt;
}

int64_t count_in(std::string_view text) {
  const int64_t count = whole_number_in(text).value_or(0);
  return count <= 100'000'000 ? count : 0;
}

std::vector<int> indices_in(std::string_view text) {
  std::vector<bool> is_listed(kMostGpuIndex + 1);
  for (const std::string_view range : split_words(text, ",")) {
    const std::optional<int64_t> first = whole_number_in(range.substr(0, range.find('-')));
    const std::optional<int64_t> last = whole_number_in(range.substr(range.find('-') + 1));
    if (!first || !last || *last > kMostGpuIndex) return {};
    for (int64_t i = *first; i <= *last; ++i) is_listed[i] = true;
  }
  std::vector<int> indices;
  for (int i = 0; i <= kMostGpuIndex; ++i) {
    if (is_listed[i]) indices.push_back(i);
  }
  return indices;
}

std::string label_text(std::string_view text) {
  std::string label = valid_utf8(text.substr(0, kMostLabelBytes + 4));
  for (char& c : label) {
    if ((static_cast<unsigned char>(c) < ' ' && c != '\n' && c != '\t') || c == '\x7F') c = ' ';
  }
  if (label.size() <= kMostLabelBytes && label == text) return label;
  size_t end = std::min(label.size(), kMostLabelBytes);
  while (end < label.size() && (label[end] & 0xC0) == 0x80) --end;
  return fmt::format("{}~{:08x}", std::string_view(label).substr(0, end), hash64(text) >> 32);
}

}  // namespace keel
