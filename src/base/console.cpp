#include "base/console.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "base/error.h"
#include "base/file.h"
#include "base/system.h"

namespace keel {
namespace {

constexpr std::string_view kEraseLine = "\r\x1B[K";

std::mutex screen_mutex;
std::string bar_on_screen;
Descriptor note_log;

bool on_terminal() {
  static const bool terminal = isatty(STDERR_FILENO) == 1 && environment("TERM") != "dumb";
  return terminal;
}

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// A terminal that went away must not end the work, so errors are ignored.
void emit(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void replace_bar(std::string bar) {
  const std::scoped_lock lock(screen_mutex);
  if (bar.empty() && bar_on_screen.empty()) return;
  bar_on_screen = std::move(bar);
  emit(fmt::format("{}{}", kEraseLine, bar_on_screen));
}

}  // namespace

void print_note(std::string_view line) {
  const std::scoped_lock lock(screen_mutex);
  emit(fmt::format("{}{}\n{}", bar_on_screen.empty() ? "" : kEraseLine, printable(line), bar_on_screen));
  if (note_log) dprintf(note_log.get(), "%s\n", printable(line).c_str());
}

void copy_notes_to(const std::string& file) {
  const std::scoped_lock lock(screen_mutex);
  note_log = Descriptor(open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!note_log) fail_system("cannot create {}", file);
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if ((byte < 0x20 && c != '\n' && c != '\t') || byte == 0x7F) {
      result += fmt::format("\\x{:02x}", byte);
    } else if (byte >= 0x80 && byte < 0xA0 && result.ends_with('\xC2')) {
      // U+0080 to U+009F are control characters too.
      result.replace(result.size() - 1, 1, fmt::format("\\x{:02x}", byte));
    } else {
      result += c;
    }
  }
  return result;
}

std::string printable_line(std::string_view text) {
  std::string line = printable(text);
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\t'; }, ' ');
  return line;
}

Progress::Progress(std::string label, double plain_seconds)
    : label_(std::move(label)), plain_seconds_(plain_seconds) {}

Progress::~Progress() { replace_bar({}); }

void Progress::update(double share, std::string_view detail, bool always) {
  constexpr double kRedrawSeconds = 0.1;
  if (!always && since_shown_.seconds() < (on_terminal() ? kRedrawSeconds : plain_seconds_)) return;
  since_shown_ = {};
  share = share > 0 ? std::min(share, 1.0) : 0;
  const auto percent = static_cast<int>(share * 100);
  if (!on_terminal()) {
    note("{} {:3}%  {}", label_, percent, detail);
    return;
  }
  // The bar takes the room that the text leaves, and the line never wraps.
  const size_t room = terminal_columns() - 1;
  const size_t text_width = label_.size() + detail.size() + 10;
  const size_t width = std::min<size_t>(room > text_width ? room - text_width : 0, 30);
  const std::string filled(static_cast<size_t>(share * static_cast<double>(width)), '#');
  const std::string line = fmt::format("{} [{:.<{}}] {:3}%  {}", label_, filled, width, percent, detail);
  replace_bar(fmt::format("{:.{}}", printable_line(line), room));
}

}  // namespace keel
