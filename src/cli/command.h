// How a command declares its arguments. Only command.cpp includes the parser, which is slow to compile.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming): the parser's own name
class App;
}

namespace keel {

class Command {
 public:
  explicit Command(CLI::App& app) : app_(&app) {}

  // `name` is "MODEL" for a required positional argument and "--out" for an option. T is std::string,
  // int64_t, double, an optional of one of them, or a vector of strings; an option that fills a vector may be
  // repeated.
  template <class T>
  Command& argument(const std::string& name, T& value, const std::string& help);
  // An option whose text `take` reads, and may refuse. It must not be empty.
  Command& parsed(const std::string& name, const std::function<void(const std::string&)>& take,
                  const std::string& help);
  // An option that sets `value` to a Choice: an enumerator or a bool, by its place among the `names`.
  template <class Choice, class Value, size_t kCount>
  Command& choice(const std::string& name, Value& value, const std::array<const char*, kCount>& names,
                  const std::string& help) {
    const auto take = [&value, names](const std::string& text) {
      value = static_cast<Choice>(std::find(names.begin(), names.end(), text) - names.begin());
    };
    return parsed(name, take, help).choices({names.begin(), names.end()});
  }
  Command& flag(const std::string& name, bool& value, const std::string& help);

  // Rules for the argument declared last.
  Command& required(bool is_required = true);
  Command& range(double lowest, double highest);
  Command& choices(const std::vector<std::string>& allowed);
  // An optional text is otherwise refused if it is empty, as it is when a script's variable is unset.
  Command& may_be_empty();
  // For a parsed option, each of whose texts is then taken in turn.
  Command& repeatable();

  // The options that many commands share.
  Command& json(bool& value);
  Command& threads(int64_t& value);
  // For a command whose recipe has train.threads.
  Command& threads(std::optional<int64_t>& value);
  Command& special_tokens(std::string& value, const std::string& by_default = "refused");
  Command& overrides(std::vector<std::string>& value);
  // --encoding, of the files that `what` names. `value` starts as "auto".
  Command& encoding(std::string& value, const std::string& what);

  // Keeps a command that only Keel itself calls out of the help.
  Command& hidden();

  // What to do once the arguments are parsed. Failure is an exception.
  void run(std::function<void()> action);

 private:
  CLI::App* app_;
};

// The values of --set, with that of --threads as one more.
std::vector<std::string> with_threads(std::vector<std::string> overrides, std::optional<int64_t> threads);

class CommandLine {
 public:
  // `version` is called only for --version.
  CommandLine(const std::string& summary, std::function<std::string()> version);
  ~CommandLine();

  Command add(const std::string& name, const std::string& summary, const std::string& example);
  // Runs the chosen command, reports any error and returns the exit status.
  int run(int argc, char** argv);
  // What the last of `words`, which follow the program's name, could become. None means a file's name.
  std::vector<std::string> complete(const std::vector<std::string>& words) const;

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace keel
