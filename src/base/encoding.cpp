#include "base/encoding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <map>

#include "base/bare_name.h"
#include "base/file.h"

// The C library's, which knows the names that `iconv -l` lists. In a conda environment <iconv.h> is that of
// GNU libiconv, which has other names and reads Mac Roman's euro as a currency sign.
extern "C" {
void* iconv_open(const char* to, const char* from);
size_t iconv(void* state, char** in, size_t* in_bytes, char** out, size_t* out_bytes);
int iconv_close(void* state);
}

namespace keel {
namespace {

using namespace std::string_view_literals;

constexpr char kUndecodable = '\xFF';
constexpr std::string_view kUtf8 = "UTF-8";

using IconvState = std::unique_ptr<void, int (*)(void*)>;

// Null if iconv does not know `name`.
IconvState open_iconv(const std::string& name) {
  void* state = iconv_open("UTF-8", name.c_str());
  return {reinterpret_cast<intptr_t>(state) == -1 ? nullptr : state, iconv_close};
}

// iconv's name, where people know the encoding by another.
std::string iconv_name(const std::string& declared) {
  static const std::map<std::string, std::string_view> known = {{"auto", kUtf8},
                                                                {"utf8", kUtf8},
                                                                {"utf8sig", kUtf8},
                                                                {"latin1", "ISO-8859-1"},
                                                                {"macroman", "macintosh"}};
  const auto found = known.find(bare_name(declared));
  return found == known.end() ? declared : std::string(found->second);
}

// "utf-16" leaves the byte order open. The first line break or space shows it; the default is Windows'.
bool is_big_endian(std::string_view text) {
  for (size_t at = 0; at + 2 <= text.size(); at += 2) {
    const size_t found = "\n\r "sv.find(static_cast<char>(text[at] | text[at + 1]));
    if (found != std::string_view::npos && (text[at] == '\0' || text[at + 1] == '\0'))
      return text[at] == '\0';
  }
  return text.starts_with('\0');
}

Encoding choose_encoding(std::string_view start, const std::string& declared) {
  constexpr std::array kMarks = {std::pair(kByteOrderMark, kUtf8), std::pair("\xFF\xFE\0\0"sv, "UTF-32LE"sv),
                                 std::pair("\0\0\xFE\xFF"sv, "UTF-32BE"sv),
                                 std::pair("\xFF\xFE"sv, "UTF-16LE"sv),
                                 std::pair("\xFE\xFF"sv, "UTF-16BE"sv)};
  for (const auto& [mark, name] : kMarks) {
    if (start.starts_with(mark)) return {std::string(name), Encoding::Origin::kMarked};
  }
  if (declared == "auto") return {};
  if (const std::string bare = bare_name(declared); bare == "utf16" || bare == "ucs2")
    return {is_big_endian(start) ? "UTF-16BE" : "UTF-16LE", Encoding::Origin::kNamed};
  return {iconv_name(declared), Encoding::Origin::kNamed};
}

// The length of the character that the end of `text` cuts, as far as it is there.
size_t cut_utf8_bytes(std::string_view text) {
  for (size_t count = 1; count <= std::min<size_t>(text.size(), 3); ++count) {
    const auto length = static_cast<size_t>(std::countl_one(static_cast<uint8_t>(text[text.size() - count])));
    if (length != 1) return length > count ? count : 0;
  }
  return 0;
}

}  // namespace

// One conversion to UTF-8. It keeps the state of an encoding that has one, such as ISO-2022-JP.
class TextDecoder::Converter {
 public:
  explicit Converter(const std::string& name) : state_(open_iconv(name)) {
    if (!state_) refuse("iconv does not know the encoding {}", quote(name));
    while (unit_bytes_ < 4 && sample(std::string(unit_bytes_, '\0')) != "\0"sv) unit_bytes_ *= 2;
    if (sample(std::string(unit_bytes_, '\0')) != "\0"sv) unit_bytes_ = 1;
    has_yen_for_backslash_ = sample("\\~") == "¥‾";
  }

  // Appends the UTF-8 of `bytes` to `out`, and leaves a cut character in them.
  void convert(std::string& bytes, bool is_last, std::string& out) {
    char* in = bytes.data();
    size_t left = bytes.size();
    while (left > 0) {
      const int error = step(&in, &left, out);
      if (error == EINVAL && !is_last) break;
      if (error == 0 || error == E2BIG) continue;
      out += kUndecodable;
      const size_t skipped = std::min(unit_bytes_, left);
      in += skipped;
      left -= skipped;
    }
    // A letter may be waiting for an accent.
    if (is_last) step(nullptr, nullptr, out);
    bytes.erase(0, bytes.size() - left);
  }

 private:
  // Returns errno, or 0.
  int step(char** in, size_t* left, std::string& out) {
    char* end = buffer_.data();
    size_t room = buffer_.size();
    const int error = iconv(state_.get(), in, left, &end, &room) == static_cast<size_t>(-1) ? errno : 0;
    std::string_view text(buffer_.data(), end);
    // iconv follows Shift JIS's standard here, and programs do not: "\n" in JSON would become "¥n".
    while (has_yen_for_backslash_ && !text.empty()) {
      const bool is_yen = text.starts_with("¥");
      const bool is_overline = text.starts_with("‾");
      out += is_yen ? '\\' : is_overline ? '~' : text[0];
      text.remove_prefix(is_yen ? "¥"sv.size() : is_overline ? "‾"sv.size() : 1);
    }
    out += text;
    return error;
  }

  std::string sample(std::string bytes) {
    std::string text;
    convert(bytes, /*is_last=*/true, text);
    return text;
  }

  IconvState state_;
  size_t unit_bytes_ = 1;  // what is skipped of bad input: 2 in UTF-16, 4 in UTF-32
  bool has_yen_for_backslash_ = false;
  std::array<char, 16384> buffer_{};
};

void TextDecoder::decode(std::string& text, size_t from, bool is_last) {
  const bool is_first = !std::exchange(started_, true);
  if (is_first) {
    encoding_ = choose_encoding(std::string_view(text).substr(from), declared_);
    if (encoding_.name != kUtf8) converter_ = std::make_shared<Converter>(encoding_.name);
  }
  if (converter_) {
    held_back_.append(text, from);
    text.resize(from);
    converter_->convert(held_back_, is_last, text);
  } else {
    text.insert(from, held_back_);
    held_back_ =
        text.substr(text.size() - (is_last ? 0 : cut_utf8_bytes(std::string_view(text).substr(from))));
    text.resize(text.size() - held_back_.size());
  }
  if (is_first && std::string_view(text).substr(from).starts_with(kByteOrderMark))
    text.erase(from, kByteOrderMark.size());
}

std::optional<std::string> TextDecoder::remark() const {
  const bool is_marked = encoding_.origin == Encoding::Origin::kMarked;
  if (converter_)
    return fmt::format("decoded from {}{}", encoding_.name, is_marked ? ", as its byte-order mark says" : "");
  return is_marked ? std::optional<std::string>("dropped the UTF-8 byte-order mark") : std::nullopt;
}

std::string Encoding::explain(std::string_view text, size_t at, std::string_view how_to_name) const {
  const bool is_nul = text[at] == '\0';
  std::string fault = fmt::format("is not {}", name);
  if (is_nul) {
    fault = fmt::format("has a NUL byte at {}, so it is binary, damaged or UTF-16 without a byte-order mark",
                        quote(text.substr(at, 16)));
  } else if (name == kUtf8) {
    fault += " at " + quote(text.substr(at, 16));
  }
  if (origin == Origin::kMarked) {
    return fmt::format("{}{}. Repair the file, and save it as UTF-8", fault,
                       is_nul ? "" : ", though its byte-order mark says so");
  }
  if (how_to_name.empty()) return fault + ". Save the file as UTF-8";
  return fmt::format("{}. Save the file as UTF-8, or {} with the encoding that it has, such as {}", fault,
                     how_to_name,
                     is_nul ? "utf-16le or utf-16be" : "windows-1252, windows-1250 or macintosh");
}

void Encoding::check(std::string_view text, std::string_view place, int64_t line,
                     std::string_view how_to_name) const {
  const size_t at = find_undecoded(text);
  if (at == std::string_view::npos) return;
  const char newline = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  throw EncodingError(fmt::format("{}:{}: {}", place, line + std::ranges::count(text.substr(0, at), newline),
                                  explain(text, at, how_to_name)));
}

std::string encoding_name_problem(const std::string& name) {
  // `iconv -l` ends its names with slashes. Given no name, iconv takes the locale's encoding.
  const std::string_view whole = std::string_view(name).substr(0, name.find_last_not_of('/') + 1);
  if (whole.find("//") != std::string_view::npos)
    return "has a suffix, but Keel never drops or replaces characters; give the name alone";
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || "-_.:"sv.find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!bare_name(whole).empty() && std::ranges::all_of(whole, is_plain) && open_iconv(iconv_name(name)))
    return "";
  return "must be auto, utf-8, utf-16, windows-1252 or another encoding that `iconv -l` lists, such as "
         "windows-1250, macintosh or shift_jis";
}

std::string decode_text(std::string bytes, std::string_view place,
                        const std::optional<std::string>& declared) {
  TextDecoder decoder(declared.value_or("auto"));
  decoder.decode(bytes, 0, /*is_last=*/true);
  decoder.encoding().check(bytes, place, 1, declared ? kPassEncoding : "");
  return bytes;
}

std::string read_text_file(const Path& file, int64_t limit_bytes,
                           const std::optional<std::string>& declared) {
  return decode_text(read_file(file, limit_bytes), file.native(), declared);
}

std::string_view without_mark(std::string_view line) {
  return line.substr(line.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

}  // namespace keel
