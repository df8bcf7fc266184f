#include "text/corpus/file_kind.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "base/file.h"
#include "base/strings.h"

namespace keel {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view answer;
};

// What people take for a corpus. Any other binary file is refused as not being text.
constexpr auto kSignatures = std::to_array<Signature>({
    {0, "version https://git-lfs", "a Git LFS pointer, not the data; run `git lfs pull`"},
    {0, "%PDF-", "a PDF; extract its text first, for example with `pdftotext`"},
    {0, "PK\x03\x04",
     "a zip archive, or an Excel or Word file; unpack it, or save the sheet as CSV or the text as .txt"},
    {0, "\xD0\xCF\x11\xE0", "an old Excel or Word file; save it as CSV or plain text"},
    {0, "\xFD\x37zXZ", "compressed with xz; unpack it, or compress it with gzip or zstd"},
    {4, "1AY&SY", "compressed with bzip2; unpack it, or compress it with gzip or zstd"},
    {257, "ustar\0"sv, "a tar archive; unpack it and name the folder"},
    {257, "ustar  \0"sv, "a tar archive; unpack it and name the folder"},
    {0, "ARROW1\0"sv, "an Arrow file; write it as Parquet or JSON Lines"},
    {0, "\xFF\xFF\xFF\xFF", "an Arrow stream; write it as Parquet or JSON Lines"},
});

}  // namespace

std::string format_of_name(const Path& file) {
  static const std::map<std::string, std::string> formats = {
      {".jsonl", "jsonl"}, {".ndjson", "jsonl"},    {".json", "json"}, {".txt", "text"},
      {".text", "text"},   {".md", "text"},         {".csv", "csv"},   {".tsv", "tsv"},
      {".tab", "tsv"},     {".parquet", "parquet"}, {".pq", "parquet"}};
  Path name = lower_case(file.filename().native());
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
  const std::string opening = lower_case(start.substr(0, 16));
  if (!is_plain_text &&
      (opening.starts_with("<!doctype") || opening.starts_with("<html") || opening.starts_with("<?xml"))) {
    refuse("{}: is HTML or XML, perhaps a server's error page; download the data again, or extract the text",
           file);
  }
}

}  // namespace keel
