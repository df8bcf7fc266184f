#include "support/helpers.h"
#include "text/corpus/corpus_reader.h"

namespace keel {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class FindFiles : public testing::Test {
 protected:
  FindFiles() {
    for (const char* name : {"c/b.jsonl", "c/B.csv.gz", "c/.hidden.jsonl", "c/README.md", "c/wiki_00",
                             "c/x[1].txt", "c/sub/deep/a.jsonl", "c/.git/d.jsonl", "images/a.png"}) {
      folder_.write(name, "");
    }
    fs::create_directory_symlink("..", folder_.path() / "c/sub/circle");
  }

  // The files' names, with a space after each.
  std::string find(const std::vector<std::string>& patterns) const {
    std::string names;
    for (const Path& file : find_corpus_files(patterns, folder_.path())) {
      names += file.lexically_relative(folder_.path()).string() + ' ';
    }
    return names;
  }

  ScratchFolder folder_;
};

TEST_F(FindFiles, AFolderGivesItsCorpusFilesAndSaysWhatItLeft) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(find({"c/"}), "c/B.csv.gz c/b.jsonl c/sub/deep/a.jsonl c/x[1].txt ");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), AllOf(HasSubstr("2 hidden: .git, .hidden.jsonl"),
                                                            HasSubstr("README.md"), HasSubstr("wiki_00")));
}

TEST_F(FindFiles, GlobsTakeAnyNameButHiddenOnes) {
  EXPECT_EQ(find({"c/*.jsonl"}), "c/b.jsonl ");
  EXPECT_EQ(find({"**/*.jsonl"}), "c/b.jsonl c/sub/deep/a.jsonl ");
  EXPECT_EQ(find({"c/**"}), "c/B.csv.gz c/README.md c/b.jsonl c/sub/deep/a.jsonl c/wiki_00 c/x[1].txt ");
  EXPECT_EQ(find({"c/.h*", "?/wiki_[0-9][0-9]"}), "c/.hidden.jsonl c/wiki_00 ");
  EXPECT_EQ(find({folder_.path() / "*/*.png"}), "images/a.png ");
}

TEST_F(FindFiles, NamesKeepTheirOrderAndCountOnce) {
  EXPECT_EQ(find({"c/x[1].txt", "c/b.jsonl", "c/./*.jsonl"}), "c/x[1].txt c/b.jsonl ");
}

TEST_F(FindFiles, NoMatchIsRefused) {
  EXPECT_THAT(refusal([&] { find({"c/b.jsnol"}); }), HasSubstr("did you mean b.jsonl?"));
  EXPECT_THAT(refusal([&] { find({"c/b.jsonl", "c/*.tsv"}); }), HasSubstr("c/*.tsv: matches no file"));
  EXPECT_THAT(refusal([&] { find({"images"}); }), HasSubstr("holds no corpus file"));
}

}  // namespace
}  // namespace keel
