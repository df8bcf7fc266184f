#include "base/encoding.h"

#include <random>

#include "support/helpers.h"

namespace keel {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// The bytes are those of Python's codecs.
struct Encoded {
  std::string name;
  std::string bytes;
  std::string text;
};

std::vector<Encoded> encoded_samples() {
  return {{"auto", "è😀€", "è😀€"},
          {"windows-1250", "V\xE8\x65ra", "Včera"},
          {"MacRoman", "Z\x9Frich \xDB", "Zürich €"},
          {"shift_jis", "\x95\x5C\\n~", "表\\n~"},
          {"gb18030", "\xD6\xD0\x94\x39\xFC\x36", "中😀"},
          {"iso-2022-jp", "\x1B$BF|K\\\x1B(Ba", "日本a"},
          {"utf-7", "+ZeVnLA-a", "日本a"},
          {"cp1258", "Vi\xEAt a", "Viêt a"},
          {"ibm500", "\xC1\x81\x25", "Aa\n"},
          {"utf-16be", "\0a\xD8\x3D\xDE\x00"s, "a😀"},
          {"utf-32le", "\0\xF6\x01\0"s, "😀"}};
}

TEST(TextDecoder, GivesTheSameTextWhereverBlocksEnd) {
  std::mt19937 random(1);
  for (const Encoded& sample : encoded_samples()) {
    std::string bytes;
    std::string expected;
    for (int i = 0; i < 5000; ++i) {
      bytes += sample.bytes;
      expected += sample.text;
    }
    EXPECT_TRUE(decode_text(bytes, "a", sample.name) == expected) << sample.name;
    TextDecoder decoder(sample.name);
    std::string text;
    for (size_t at = 0, count = 16; at < bytes.size(); at += count, count = 1 + random() % 9) {
      const size_t from = text.size();
      text.append(bytes, at, count);
      decoder.decode(text, from, at + count >= bytes.size());
      ASSERT_EQ(find_invalid_utf8(std::string_view(text).substr(from)), std::string::npos) << sample.name;
    }
    EXPECT_TRUE(text == expected) << sample.name;
  }
}

TEST(DecodeText, AMarkOverrulesTheName) {
  for (const std::string& bytes : {"\xEF\xBB\xBFè"s, "\xFF\xFE\xE8\0"s, "\xFE\xFF\0\xE8"s,
                                   "\xFF\xFE\0\0\xE8\0\0\0"s, "\0\0\xFE\xFF\0\0\0\xE8"s}) {
    EXPECT_EQ(decode_text(bytes, "a"), "è");
    EXPECT_EQ(decode_text(bytes, "a", "windows-1250"), "è");
  }
  EXPECT_EQ(decode_text("\x84\x31\x95\x33\xD6\xD0", "a", "gb18030"), "中");
}

TEST(DecodeText, Utf16WithoutAnOrderGoesByItsWhiteSpace) {
  EXPECT_EQ(decode_text("\x02\x30\0\x30\n\0"s, "a", "utf-16"), "。　\n");
  EXPECT_EQ(decode_text("\x30\x02\x30\0\0\n"s, "a", "utf-16"), "。　\n");
  EXPECT_EQ(decode_text("\xE5\x65\x2C\x67", "a", "utf-16"), "日本");
}

TEST(DecodeText, RefusesWithTheLineAndTheCure) {
  const auto refused = [](const std::string& bytes, const std::optional<std::string>& name) {
    EXPECT_THROW(decode_text(bytes, "a", name), EncodingError);
    return refusal([&] { decode_text(bytes, "a", name); });
  };
  EXPECT_EQ(refused("a\r\nV\xE8ra", std::nullopt),
            R"(a:2: is not UTF-8 at "\xe8ra". Save the file as UTF-8)");
  EXPECT_THAT(refused("a\r\r\xC3", "auto"), AllOf(HasSubstr("a:3: is not UTF-8"), HasSubstr("--encoding")));
  EXPECT_THAT(refused("a\0\n\0"s, "auto"), AllOf(HasSubstr("a:1: has a NUL"), HasSubstr("utf-16le")));
  EXPECT_THAT(refused("\n\x81", "windows-1252"), HasSubstr("a:2: is not windows-1252"));
  EXPECT_THAT(refused("\n\n\x95", "shift_jis"), HasSubstr("a:3: is not shift_jis"));
  EXPECT_THAT(refused("\xFF\xFE\n\0\x3D\xD8x\0"s, "auto"),
              AllOf(HasSubstr("a:2: is not UTF-16LE"), Not(HasSubstr("--encoding"))));
}

TEST(TextDecoder, LosesOnlyWhatIsDamaged) {
  std::string wide = "\x3D\xD8x\0\n\0y\0z"s;
  TextDecoder("utf-16le").decode(wide, 0, true);
  EXPECT_EQ(wide, "\xFFx\ny\xFF");
  std::string narrow = "\x95\n\x95\x5C";
  TextDecoder("shift_jis").decode(narrow, 0, true);
  EXPECT_EQ(narrow, "\xFF\n表");
}

TEST(EncodingNames, AreThoseOfIconvWithoutASuffix) {
  for (const char* name : {"auto", "UTF8", "utf-16", "latin-1", "ISO_8859-2:1987", "CP1250//"})
    EXPECT_EQ(encoding_name_problem(name), "") << name;
  for (const char* name : {"", "?", "//", "klingon", "cp1250/IGNORE", "cp1250,IGNORE"})
    EXPECT_THAT(encoding_name_problem(name), HasSubstr("iconv -l")) << name;
  for (const char* name : {"utf-8//IGNORE", "ascii//TRANSLIT"})
    EXPECT_THAT(encoding_name_problem(name), HasSubstr("suffix"));
}

}  // namespace
}  // namespace keel
