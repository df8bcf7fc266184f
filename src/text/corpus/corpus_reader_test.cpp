#include "text/corpus/corpus_reader.h"

#include "support/helpers.h"
#include "text/corpus/whole_corpus.h"

namespace keel {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// Also checks that the smallest chunks give the same.
WholeCorpus read(const std::string& name, const std::string& content, const CorpusOptions& options = {}) {
  const ScratchFolder folder;
  const Path file = folder.write(name, content);
  WholeCorpus corpus = read_whole_corpus(file, options);
  EXPECT_EQ(read_whole_corpus(file, options, {.chunk_bytes = 1}), corpus) << content;
  return corpus;
}

// The message from the file's name on.
std::string refused(const std::string& name, const std::string& content, const CorpusOptions& options = {},
                    CorpusLimits limits = {}) {
  const ScratchFolder folder;
  const std::string message =
      refusal([&] { read_whole_corpus(folder.write(name, content), options, limits); });
  return message.substr(std::min(folder.path().native().size() + 1, message.size()));
}

TEST(JsonLines, GivesTextAsWrittenWithItsLine) {
  const WholeCorpus corpus =
      read("a.jsonl",
           "{\"text\": \" a\\r\\n\\u0000\\ud83d\\ude00\"}\r\n\n{\"text\": \"\"}\n"
           "\xEF\xBB\xBF{\"n\": NaN, \"id\": 123456789012345678901234, \"text\": \"NaN\"}");
  EXPECT_THAT(corpus.texts, ElementsAre(" a\r\n\0😀"s, "NaN"));
  EXPECT_THAT(corpus.lines, ElementsAre(1, 4));
  EXPECT_EQ(corpus.empty, 1);
  EXPECT_THAT(corpus.remarks,
              AllOf(HasSubstr("CRLF or CR: 1"), HasSubstr("blank lines ignored: 1, first at line 2")));
  EXPECT_THAT(read("a", "{\"text\": \"\"}\n", {.keep_empty = true}).texts, ElementsAre(""));
}

TEST(JsonLines, ABadRecordStopsOrIsCounted) {
  const std::vector<std::array<std::string, 2>> cases = {
      {R"({"id": 1, "body": "x"})", R"(no "text" field; found "id", "body". Pass --field body)"},
      {R"({"Text": "x"})", "Pass --field Text"},
      {R"({"text": null})", R"("text" is null, not text)"},
      {R"({"text": 12})", R"("text" is 12, not text)"},
      {R"({"text": ["a"]})", R"("text" is a list)"},
      {R"({"text": "a", "text": "b"})", "occurs twice"},
      {R"({"text": "a\ud83d b"})", R"(lone surrogate \ud83d)"},
      {R"({"text": "\\ud83d\ude00"})", R"(lone surrogate \ude00)"},
      {R"({"text": "a\x"})", "no valid escape"},
      {R"({"text": "a)", "a string is not closed"},
      {R"({"text": "a", "b": tru})", "is not valid JSON"},
      {R"({"text": "a"} {"text": "b"})", "is not valid JSON"},
      {R"({'text': 'a'})", "json.dumps"},
      {"{\"text\": \"a\tb\"}", "raw tab"},
      {"{\"text\": \"a\xFF\xFE\"}", R"(is not UTF-8 at "\xff\xfe)"},
      {"{\"text\": \"caf\xC3\"}", "is not UTF-8"},
      {"{\"text\": \"a\0\"}"s, "NUL byte"},
      {"Once upon\x1B[2J", "`Once upon\\x1b[2J`. If the file is plain text, pass --format text"},
      {"{\"text\": \"a\xED\xA0\x80\"}", "is not UTF-8"},
      {R"({"data": [{"text": "a"}]})", R"(holds its records in the list "data")"},
      {"```json", "code fence"},
      {"// exported", "is a comment"},
      {R"({"text": "a",})", "a comma follows the last field"},
      {"[1]", "is not a JSON object"},
      {"{\"a\":" + std::string(2000, '[') + std::string(2000, ']') + "}", "levels deep"},
  };
  for (const auto& [record, message] : cases) {
    const std::string content = "{\"text\": \"first\"}\n" + record + "\n{\"text\": \"last\"}\n";
    EXPECT_THAT(refused("a.jsonl", content),
                AllOf(HasSubstr("a.jsonl:2: "), HasSubstr(message), HasSubstr("--skip-bad-records")));
    const WholeCorpus corpus = read("a.jsonl", content, {.skip_bad_records = true});
    EXPECT_THAT(corpus.texts, ElementsAre("first", "last")) << record;
    EXPECT_EQ(corpus.bad, 1);
    EXPECT_THAT(corpus.remarks, AllOf(HasSubstr("skipped: 1, first at line 2"), HasSubstr(message)));
  }
  EXPECT_THAT(refused("a.jsonl", "{\"text\": \"ü\"}\n{\"text\": \"\xC3"),
              HasSubstr(":2: the file ends in the middle"));
}

TEST(Fields, TheCureFitsTheCallerAndIsSafeToPaste) {
  EXPECT_EQ(
      refused("de.jsonl", R"({"id": 1, "body": "x"})", {.source = "de"}),
      R"(de.jsonl:1: no "text" field; found "id", "body". Set field = "body" on source "de"; to leave such )"
      R"(records out, set skip_bad_records = true on source "de")");
  EXPECT_THAT(refused("a.jsonl", R"json({"$(it's)": "x"})json"), HasSubstr(R"(--field '$(it'\''s)')"));
}

TEST(Fields, AreJoinedFilteredAndNested) {
  const std::string content = R"({"h": "H", "b": {"c": ["x", "B"]}, "m": {"lang": "de"}, "year": 2020, "g": 7}
{"h": null, "b.c.1": "literal", "m": {"lang": "fr"}, "year": 2020.0, "g": true}
{"m": {"lang": "it"}, "year": 2020}
{"m": null, "year": 2020}
{"m": {"lang": "de"}, "year": 2021}
)";
  const WholeCorpus corpus = read("a.jsonl", content,
                                  {.fields = {"h", "b.c.1"},
                                   .join = " / ",
                                   .filter = {{"m.lang", {"de", "fr"}}, {"year", {"2020"}}},
                                   .split_by = "m.lang",
                                   .group_by = "g"});
  EXPECT_THAT(corpus.texts, ElementsAre("H / B", "literal"));
  EXPECT_THAT(corpus.splits, ElementsAre("de", "fr"));
  EXPECT_THAT(corpus.groups, ElementsAre("7", "true"));
  EXPECT_EQ(corpus.filtered, 3);
  EXPECT_THAT(corpus.remarks, HasSubstr("null fields left out of joined text: 1"));

  EXPECT_THAT(read("a.jsonl", content, {.filter = {{"m.lang", {"DE"}}}}).remarks,
              HasSubstr(R"("m.lang" is "de")"));
  EXPECT_THAT(refused("a.jsonl", content, {.filter = {{"m.lnag", {"de"}}}}),
              HasSubstr(R"(Did you mean "m.lang"?)"));
  EXPECT_THAT(refused("a.jsonl", R"({"text": "a", "s": ""})", {.split_by = "s"}),
              HasSubstr(R"("s" has no value)"));
}

TEST(JsonArray, IsFoundByContent) {
  const WholeCorpus corpus =
      read("a.json", "[\n {\n  \"text\": \"a]\\\\\"\n },\n \"b\\\"}\",\n {\"text\": \"c\"}\n]\n");
  EXPECT_THAT(corpus.texts, ElementsAre("a]\\", "b\"}", "c"));
  EXPECT_THAT(corpus.lines, ElementsAre(2, 5, 6));
  EXPECT_THAT(read("a.jsonl", R"([{"text": "a"}])").texts, ElementsAre("a"));
  EXPECT_THAT(read("a.json", "{\"text\": \"a\"}\n{\"text\": \"b\"}").texts, ElementsAre("a", "b"));
  EXPECT_THAT(read("a.jsonl", "{\n\"text\": \"a\"\n}\n{\n\"text\": \"b\"\n}\n").texts, ElementsAre("a", "b"));
  EXPECT_THAT(read("a.json", " [ ] ").texts, ElementsAre());
}

TEST(JsonArray, RefusesBrokenStructure) {
  for (const size_t chunk_bytes : {1, 1000}) {
    const auto message = [&](const std::string& content) {
      return refused("a.json", content, {}, {chunk_bytes});
    };
    EXPECT_THAT(message("[\"a\",\n\"b\""), HasSubstr(":2: the file ends before the ]"));
    EXPECT_THAT(message("[\"a\",\n{\"text\": \"b"), HasSubstr(":2: the file ends inside"));
    EXPECT_THAT(message("[\"a\"\n\"b\"]"), HasSubstr(":2: a comma is missing"));
    EXPECT_THAT(message("[\"a\"]\n[\"b\"]"), HasSubstr(":2: more follows"));
    EXPECT_THAT(message("[7, \"a long way from the end\"]"), HasSubstr(":1: is not a JSON object"));
    EXPECT_THAT(message("[\"a\",\n7]"), HasSubstr(":2: is not a JSON object"));
  }
}

TEST(PlainText, HasThreeKindsOfDocument) {
  const std::string content = "\r\n one\r\ntwo \r \t\n\nthree\n";
  EXPECT_THAT(read("a.txt", content).texts, ElementsAre("\n one\ntwo \n \t\n\nthree\n"));
  const WholeCorpus paragraphs = read("a.txt", content, {.document = "paragraph"});
  EXPECT_THAT(paragraphs.texts, ElementsAre(" one\ntwo ", "three"));
  EXPECT_THAT(paragraphs.lines, ElementsAre(2, 6));
  const WholeCorpus lines = read("a.TXT", content, {.document = "line"});
  EXPECT_THAT(lines.texts, ElementsAre(" one", "two ", "three"));
  EXPECT_THAT(lines.remarks, HasSubstr("CRLF or CR: 3"));
  EXPECT_EQ(read("a.txt", "").empty, 1);
}

TEST(PlainText, RefusesWhatIsNotPlain) {
  EXPECT_THAT(refused("a.txt", "ü\n\nb\xFF\n"), HasSubstr("a.txt:3: is not UTF-8"));
  EXPECT_THAT(refused("a.txt", "a", {.fields = {"body"}}), HasSubstr("has no field \"body\""));
  EXPECT_THAT(refused("a.txt", R"({"text": "a"})"), HasSubstr("starts like JSON"));
  EXPECT_THAT(read("a.txt", R"({"a"})", {.format = "text"}).texts, ElementsAre(R"({"a"})"));
}

TEST(Csv, ReadsTablesAsSpreadsheetsSaveThem) {
  const std::vector<std::string> tables = {
      "id,text\n1,\"a, \"\"b\"\"\nc\"\n2,d\n",
      "\xEF\xBB\xBFid;TEXT \r\n1;\"a, \"\"b\"\"\nc\"\r\n;\r\n\r\n2;d",
      "sep=|\nid|text\n1|\"a, \"\"b\"\"\nc\"\n2|d\n",
      "Export of \"news\", 2024\n\n\"id\",\"Text\",,\n1,\"a, \"\"b\"\"\nc\",,\n2,d\n",
      "Text\nid\ttext\n1\t\"a, \"\"b\"\"\nc\"\nid\ttext\n2\td\n",
      "id, text\n1, \"a, \"\"b\"\"\nc\"\n2, d\n",
      "id, text\n1,\"a, \"\"b\"\"\nc\"\n2, d\n",
      "id,text\r1,\"a, \"\"b\"\"\nc\"\r2,d\r",
      "text\n\"a, \"\"b\"\"\nc\"\n\"\"\nd\n",
  };
  for (const std::string& table : tables)
    EXPECT_THAT(read("a.csv", table).texts, ElementsAre("a, \"b\"\nc", "d")) << table;
  EXPECT_THAT(read("a.csv", tables[3]).lines, ElementsAre(4, 6));
  EXPECT_THAT(read("a.csv", tables[3]).remarks, HasSubstr("took line 3 as the header"));
  EXPECT_THAT(read("a.csv", "text\na, b; c\n").texts, ElementsAre("a, b; c"));
  EXPECT_THAT(read("a.csv", "id, text\n1,a\n2, b\n").texts, ElementsAre("a", " b"));
  EXPECT_THAT(read("a.csv", "Text,text\na,b\n").texts, ElementsAre("b"));
  EXPECT_THAT(read("a.csv", "ÜBERSCHRIFT,b\na,b\n", {.fields = {"überschrift"}}).texts, ElementsAre("a"));
  const WholeCorpus kept = read("a.csv", "id,text\r\n1,\"a\r\nb\"\r\n");
  EXPECT_THAT(kept.texts, ElementsAre("a\r\nb"));
  EXPECT_THAT(kept.remarks, HasSubstr("kept as text: 1"));
}

TEST(Csv, TabsMayComeWithoutQuoting) {
  EXPECT_THAT(read("a.tsv", "id\ttext\n1\t\"Go,\" he said\n2\t\"No\"\n").texts,
              ElementsAre("\"Go,\" he said", "\"No\""));
  EXPECT_THAT(read("a.tsv", "id\ttext\n1\t\"Go\n2\tb\n").texts, ElementsAre("\"Go", "b"));
  EXPECT_THAT(read("a.tsv", "id\ttext\n2\t\"No\"\n").remarks, HasSubstr("--quoting none"));
  EXPECT_THAT(read("a.tsv", "id\ttext\n2\t\"No\"\n", {.quoting = "none"}).texts, ElementsAre("\"No\""));
}

TEST(Csv, RefusesWhatWouldLoseText) {
  const std::vector<std::array<std::string, 2>> cases = {
      {"id,text\n1,a, b\n", ":2: the row has 3 cells and the header 2"},
      {"id,text,x\n1,a,b\n2,c", ":3: the row has 2 cells and the header 3"},
      {"id,text\n1,\"a\n2,b\n", ":2: the row, which runs to line 3, opens a quote"},
      {"id,text\n1,\"a \\\"b\\\" c\"\n", ":2: the row has text after a closing quote"},
      {"Title\nid;body\n1;a, b, c\n", ":2: no \"text\" field; found \"id\", \"body\". Pass --field body"},
      {"kind,body\nimage,a\ntext,b\n", ":1: no \"text\" field"},
      {"id,body\n1,\"a\n\ntext\nb\"\n", ":1: no \"text\" field"},
      {"Text,TEXT\na,b\n", ":1: columns 1 and 2 are both named \"text\""},
      {"id,text\n1," + std::string(70000, ',') + "\n", "more than 65536 cells"},
  };
  for (const auto& [table, message] : cases) EXPECT_THAT(refused("a.csv", table), HasSubstr(message));
}

TEST(Csv, TheColumnsOfDialoguesAreNamedInText) {
  const std::string table = "prompt,completion,qualit\xE9\na,b,c\n";
  EXPECT_THAT(read("a.csv", table, {.encoding = "cp1252", .dialogues = true}).texts,
              ElementsAre(R"({"prompt":"a","completion":"b","qualité":"c"})"));
  EXPECT_THAT(refused("a.csv", table, {.dialogues = true}), HasSubstr(R"(a.csv:1: is not UTF-8 at "\xe9)"));
}

TEST(Encodings, AreMarkedOrNamed) {
  EXPECT_THAT(read("a.txt", "\xFE\xFF\0a\xD8\x3D\xDE\x00"s).texts, ElementsAre("a😀"));
  EXPECT_THAT(read("a.txt", "\xC3\xA4", {.encoding = "windows-1252"}).texts, ElementsAre("Ã¤"));
  EXPECT_THAT(refused("a.txt", "\n\nf\xFCr"), AllOf(HasSubstr(":3: is not UTF-8"), HasSubstr("--encoding")));
  EXPECT_THAT(refused("a.txt", "\xFF\xFEx\0y"s), HasSubstr("is not UTF-16LE"));
  EXPECT_THAT(refused("a.csv", "id,r\xE9ponse\n1,a\n", {.fields = {"réponse"}}),
              HasSubstr(":1: is not UTF-8"));
}

TEST(Encodings, DamageIsSkippedButAnotherEncodingIsNot) {
  CorpusOptions options = {.document = "line", .skip_bad_records = true};
  const std::string two = "f\xFCr\nf\xFCr\n";
  EXPECT_EQ(read("a.txt", "a\nf\xFCr\n", options).bad, 1);
  EXPECT_EQ(read("a.txt", two + "für\nfür\n", options).bad, 2);
  EXPECT_THAT(refused("a.txt", "f\xFCr", options), HasSubstr("not skipped"));
  std::string rare = two;
  for (int i = 0; i < 20; ++i) rare += "a\n";
  EXPECT_THAT(
      refused("a.txt", rare, options, {.chunk_bytes = 1}),
      AllOf(HasSubstr("a.txt:1: is not UTF-8"), HasSubstr("(2 in all)"), HasSubstr("--encoding utf-8")));
  options.encoding = "utf-8";
  EXPECT_EQ(read("a.txt", rare, options).bad, 2);
  EXPECT_THAT(refused("a.txt", two + "a\nb\nc\n", options), HasSubstr("not skipped"));
}

TEST(Encodings, HoldAcrossTheEdgeOfABlock) {
  const ScratchFolder folder;
  for (size_t before = (256 << 10) - 8; before < (256 << 10) + 2; ++before) {
    const std::string filler(before, 'x');
    const auto tail = [&](const std::string& bytes) {
      const std::string text = read_whole_corpus(folder.write("a.txt", bytes), {}).texts.at(0);
      return text.substr(text.find_first_not_of('x'));
    };
    EXPECT_EQ(tail(filler + "\r\n\r\n€"), "\n\n€");
    EXPECT_EQ(tail(filler + "😀ö"), "😀ö");
    std::string wide = "\xFF\xFE";
    while (wide.size() < before) wide += "x\0"s;
    EXPECT_EQ(tail(wide + "\x3D\xD8\x00\xDE\r\0\n\0"s), "😀\n");
  }
}

TEST(Files, OfAnotherKindAreNamed) {
  const std::vector<std::array<std::string, 2>> cases = {
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "git lfs pull"},
      {"%PDF-1.7\n", "is a PDF"},
      {"PK\x03\x04....xl/workbook.xml", "save the sheet as CSV"},
      {"PK\x03\x04....a.jsonl", "is a zip archive"},
      {"<!DOCTYPE html>", "error page"},
  };
  for (const auto& [content, message] : cases) {
    for (const char* name : {"a.jsonl", "a.csv.gz", "a.parquet"})
      EXPECT_THAT(refused(name, content), HasSubstr(message));
  }
}

TEST(Files, ARecordPastTheLimitIsRefusedWithItsLine) {
  const std::string endless(300, 'x');
  const CorpusLimits limits = {.chunk_bytes = 10, .record_bytes = 100};
  EXPECT_THAT(refused("a.txt", endless, {}, limits),
              AllOf(HasSubstr("at most 100 B"), HasSubstr("--document paragraph")));
  EXPECT_THAT(refused("a.csv", "id,text\n1,a\n2,\"\n" + endless, {}, limits),
              HasSubstr(":3: a record may have"));
  EXPECT_THAT(refused("a.jsonl", "\n" + endless, {}, limits), HasSubstr(":2: a record may have"));
}

TEST(Options, TheKeyTellsApartWhatReadsDifferently) {
  EXPECT_EQ(corpus_options_key({.source = "de"}), "");
  std::set<std::string> keys;
  const std::vector<CorpusOptions> all = {{},
                                          {.format = "csv"},
                                          {.encoding = "utf-8"},
                                          {.document = "line"},
                                          {.fields = {"a", "b"}},
                                          {.fields = {"b", "a"}},
                                          {.fields = {"a;field=b"}},
                                          {.join = ""},
                                          {.delimiter = "tab"},
                                          {.quoting = "none"},
                                          {.filter = {{"a", {"b"}}}},
                                          {.filter = {{"a", {"c"}}}},
                                          {.split_by = "a"},
                                          {.group_by = "a"},
                                          {.skip_bad_records = true},
                                          {.keep_empty = true}};
  for (const CorpusOptions& options : all) keys.insert(corpus_options_key(options));
  EXPECT_EQ(keys.size(), all.size());
}

}  // namespace
}  // namespace keel
