#include "text/corpus/file_kind.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "base/file.h"

namespace keel {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view answer;
};

constexpr std::array kSignatures = {
    Signature{0, "version https://git-lfs", "a Git LFS pointer, not the data; run `git lfs pull`"},
    Signature{0, "%PDF-", "a PDF; extract its text first, for example with `pdftotext`"},
    Signature{0, "{\\rtf", "Rich Text; save it as plain text"},
    Signature{0, "\xD0\xCF\x11\xE0", "an old Excel or Word file; save it as CSV or plain text"},
    Signature{0, "\xFD\x37zXZ\0"sv, "compressed with xz; unpack it, or compress it with gzip or zstd"},
    Signature{4, "1AY&SY", "compressed with bzip2; unpack it, or compress it with gzip or zstd"},
    Signature{0, "\x04\x22\x4D\x18", "compressed with lz4; unpack it, or compress it with gzip or zstd"},
    Signature{0, "7z\xBC\xAF", "a 7z archive; unpack it and name the folder"},
    Signature{0, "Rar!\x1A", "a RAR archive; unpack it and name the folder"},
    Signature{257, "ustar\0"sv, "a tar archive; unpack it and name the folder"},
    Signature{257, "ustar  \0"sv, "a tar archive; unpack it and name the folder"},
    Signature{0, "\x1F\x8B", "compressed twice; unpack it once"},
    Signature{0, "\x28\xB5\x2F\xFD", "compressed twice; unpack it once"},
    Signature{0, "PAR1\x15", "Parquet, but compressed as a whole; unpack it"},
    Signature{0, "ARROW1\0"sv, "an Arrow file; write it as Parquet or JSON Lines"},
    Signature{0, "\xFF\xFF\xFF\xFF", "an Arrow stream; write it as Parquet or JSON Lines"},
    Signature{0, "SQLite format 3\0"sv, "an SQLite database; export the table as CSV"},
    Signature{0, "MMIDIDX\0"sv,
              "the index of token shards, not text; name the corpus that they were made from"},
    Signature{0, "\x89PNG", "a PNG image, not text; check the path"},
    Signature{0, "\xFF\xD8\xFF", "a JPEG image, not text; check the path"},
};

std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

}  // namespace

std::string format_of_name(const Path& file) {
  static const std::map<std::string, std::string> formats = {
      {".jsonl", "jsonl"}, {".ndjson", "jsonl"},    {".json", "json"}, {".txt", "text"},
      {".text", "text"},   {".md", "text"},         {".csv", "csv"},   {".tsv", "tsv"},
      {".tab", "tsv"},     {".parquet", "parquet"}, {".pq", "parquet"}};
  Path name = lower_case(file.filename());
  if (const Path last = name.extension(); last == ".gz" || last == ".zst" || last == ".zstd")
    name = name.stem();
  const auto found = formats.find(name.extension());
  return found == formats.end() ? "" : found->second;
}

bool is_parquet(const Path& file) {
  const InputFile input(file);
  std::string start(5, '\0');
  input.read(0, start.data(), std::min<int64_t>(input.size(), 5));
  // What follows the magic is Thrift, which tells it from a text that starts with these letters.
  return start == "PAR1\x15";
}

void refuse_foreign_file(const Path& file, std::string_view start, bool is_plain_text) {
  for (const Signature& signature : kSignatures) {
    if (start.substr(std::min(signature.offset, start.size())).starts_with(signature.bytes)) {
      refuse("{}: is {}", file, signature.answer);
    }
  }
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06")) {
    const auto holds = [&](std::string_view name) { return start.find(name) != std::string_view::npos; };
    if (holds("xl/work") || holds("opendocument.spreadsheet"))
      refuse("{}: is a workbook; save the sheet as CSV", file);
    if (holds("word/doc") || holds("opendocument.text")) {
      refuse("{}: is a word processor's document; save it as plain text", file);
    }
    refuse("{}: is a zip archive; unpack it and name the folder", file);
  }
  const std::string opening = lower_case(std::string(start.substr(0, 16)));
  if (!is_plain_text &&
      (opening.starts_with("<!doctype") || opening.starts_with("<html") || opening.starts_with("<?xml"))) {
    refuse("{}: is HTML or XML, perhaps a server's error page; download the data again, or extract the text",
           file);
  }
}

}  // namespace keel
