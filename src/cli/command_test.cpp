#include "cli/command.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "base/file.h"
#include "support/helpers.h"

namespace keel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CommandTest : public testing::Test {
 protected:
  // Runs a command line that has one command, and keeps what it says.
  int run(std::vector<std::string> words) {
    CommandLine line("Summary.", [] { return "keel 1"; });
    line.add("train", "Trains.", "keel train swiss.toml")
        .argument("RECIPE", recipe, "The recipe")
        .argument("--format", format, "The format")
        .choices({"hf", "gguf"})
        .threads(threads)
        .overrides(overrides)
        .run([this] { action(); });
    words.insert(words.begin(), "keel");
    std::vector<char*> arguments;
    for (std::string& word : words) arguments.push_back(word.data());
    testing::internal::CaptureStderr();
    const int status = line.run(static_cast<int>(arguments.size()), arguments.data());
    message = testing::internal::GetCapturedStderr();
    return status;
  }

  std::function<void()> action = [] { ADD_FAILURE() << "the command ran"; };
  std::string recipe;
  std::string format;
  int64_t threads = 0;
  std::vector<std::string> overrides;
  std::string message;
};

TEST_F(CommandTest, ParsesArgumentsInAnyOrder) {
  action = [] {};
  EXPECT_EQ(run({"train", "--set", "a=1", "swiss.toml", "--threads=3", "--set", "b=[1, 2]"}), 0);
  EXPECT_EQ(message, "");
  EXPECT_EQ(recipe, "swiss.toml");
  EXPECT_EQ(threads, 3);
  EXPECT_THAT(overrides, ElementsAre("a=1", "b=[1, 2]"));
}

TEST_F(CommandTest, HelpAndVersionSucceed) {
  testing::internal::CaptureStdout();
  EXPECT_EQ(run({"--version"}), 0);
  EXPECT_EQ(run({"train", "--help"}), 0);
  EXPECT_THAT(testing::internal::GetCapturedStdout(),
              AllOf(testing::StartsWith("keel 1\n"), HasSubstr("keel train swiss.toml")));
}

TEST_F(CommandTest, BadUsageIsStatus2AndNamesTheFault) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{}, "Trains."},
      {{"trian"}, "no command \"trian\"; use train"},
      {{"train"}, "RECIPE"},
      {{"train", "a", "surplus"}, "surplus"},
      {{"train", "a", "--thraeds"}, "--thraeds"},
      {{"train", "a", "--threads"}, "--threads"},
      {{"train", "a", "--threads", "0"}, "0 is not a number from 1 to 4096"},
      {{"train", "a", "--threads", "nan"}, "nan is not a number"},
      {{"train", "a", "--threads", "1.5"}, "1.5"},
      {{"train", "a", "--format", "onnx"}, "gguf"}};
  for (const auto& [words, fault] : cases) {
    EXPECT_EQ(run(words), 2) << fault;
    EXPECT_THAT(message, HasSubstr(fault));
  }
}

TEST_F(CommandTest, EachKindOfErrorHasItsStatus) {
  const auto outcome = [&](const auto& error) {
    action = [&] { throw error; };
    const int status = run({"train", "a"});
    return fmt::format("{} {}", status, message);
  };
  EXPECT_EQ(outcome(InputError("bad \x1B")), "2 error: bad \\x1b\n");
  EXPECT_EQ(outcome(Stopped("stopped")), "75 stopped\n");
  EXPECT_EQ(outcome(std::logic_error("broken")), "1 error: broken\n");
  EXPECT_EQ(outcome(std::bad_alloc()), "1 error: out of memory\n");
}

TEST_F(CommandTest, OutputThatCannotBeWrittenIsAFailure) {
  std::fflush(stdout);
  const Descriptor usual(dup(STDOUT_FILENO));
  dup2(Descriptor(open("/dev/full", O_WRONLY)).get(), STDOUT_FILENO);
  action = [] { std::fputs("result", stdout); };
  const int status = run({"train", "a"});
  dup2(usual.get(), STDOUT_FILENO);
  std::clearerr(stdout);
  EXPECT_EQ(status, 1);
  EXPECT_THAT(message, HasSubstr("cannot write to standard output"));
}

}  // namespace
}  // namespace keel
