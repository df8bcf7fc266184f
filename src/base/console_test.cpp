#include "base/console.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cmath>

#include "base/file.h"
#include "base/table.h"
#include "support/helpers.h"

namespace keel {
namespace {

// Whether standard error is a terminal is decided once a process, so each of these tests starts its own.
class ConsoleDeathTest : public testing::Test {
 protected:
  ConsoleDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

// Runs `action` with standard error on a terminal, then copies what it wrote to the real one, and exits.
template <class Action>
[[noreturn]] void show_on_terminal(uint16_t columns, const Action& action) {
  const Descriptor screen(posix_openpt(O_RDWR | O_NOCTTY));
  unlockpt(screen.get());
  const winsize size{.ws_row = 24, .ws_col = columns};
  ioctl(screen.get(), TIOCSWINSZ, &size);
  const int real = dup(STDERR_FILENO);
  const int terminal = open(ptsname(screen.get()), O_WRONLY | O_NOCTTY);
  dup2(terminal, STDERR_FILENO);
  close(terminal);
  setenv("TERM", "xterm", 1);
  action();
  dup2(real, STDERR_FILENO);
  std::array<char, 256> bytes{};
  for (ssize_t count = 0; (count = read(screen.get(), bytes.data(), bytes.size())) > 0;) {
    write_all(STDERR_FILENO, {bytes.data(), static_cast<size_t>(count)}, "standard error");
  }
  _exit(0);
}

void report_progress() {
  Progress progress("train", 3600);
  progress.update(0.1, "too soon");
  progress.update(0.5, "loss 2", true);
  warn("{}", "odd");
}

TEST_F(ConsoleDeathTest, ProgressIsPlainLinesInAFile) {
  EXPECT_EXIT((report_progress(), _exit(0)), testing::ExitedWithCode(0),
              testing::Eq("train  50%  loss 2\nwarning: odd\n"));
}

TEST_F(ConsoleDeathTest, NotesGoAboveTheBarWhichIsErasedAtTheEnd) {
  const auto report = [] {
    Progress progress("train");
    progress.update(0.5, "loss 2", true);
    warn("{}", "odd");
  };
  const std::string bar = "train [#####.....]  50%  loss 2";
  EXPECT_EXIT(show_on_terminal(32, report), testing::ExitedWithCode(0),
              testing::Eq("\r\x1B[K" + bar + "\r\x1B[Kwarning: odd\r\n" + bar + "\r\x1B[K"));
}

TEST_F(ConsoleDeathTest, TheBarKeepsToOneLineOfWholeCharacters) {
  const auto report = [] { Progress("a\nb").update(NAN, "äääääääää", true); };
  EXPECT_EXIT(show_on_terminal(17, report), testing::ExitedWithCode(0),
              testing::Eq("\r\x1B[Ka b []   0%  äää\r\x1B[K"));
}

TEST(Printable, DisarmsControlCharactersAndKeepsText) {
  EXPECT_EQ(printable("Grüezi\t§ 世界\n"), "Grüezi\t§ 世界\n");
  EXPECT_EQ(printable("\x1B[2J\r\x7F"), "\\x1b[2J\\x0d\\x7f");
  EXPECT_EQ(printable("\u009B2J"), "\\x9b2J");
}

RC_GTEST_PROP(Printable, ChangesNothingTheSecondTime, (const std::string& text)) {
  const std::string once = printable(text);
  RC_ASSERT(once.find_first_of("\x1B\r\b\a") == std::string::npos);
  RC_ASSERT(printable(once) == once);
}

TEST(FormatTable, AlignsByCharactersAndKeepsARowOnOneLine) {
  EXPECT_EQ(format_table({{"source", "tokens", "note"}, {"zürich", "12"}, {"a\nb", "1,234,567", "\x1B"}}),
            "source     tokens  note\n"
            "zürich         12\n"
            "a b     1,234,567  \\x1b");
  EXPECT_EQ(format_table({}), "");
}

}  // namespace
}  // namespace keel
