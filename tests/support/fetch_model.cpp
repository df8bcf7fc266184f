// fetch_model NAME config|tokenizer|weights [REVISION] prints the folder, then the commit. With it the hub's
// tests need no model that the other commands could run.
#include "base/console.h"
#include "base/error.h"
#include "base/signals.h"
#include "model/hub/model_folder.h"

int main(int argc, char** argv) try {
  using keel::ModelFiles;
  keel::catch_stop_signals();
  if (argc < 3) keel::refuse("usage: fetch_model NAME config|tokenizer|weights [REVISION]");
  const std::string_view level = argv[2];
  ModelFiles files = ModelFiles::kWeights;
  if (level == "config") files = ModelFiles::kConfig;
  if (level == "tokenizer") files = ModelFiles::kTokenizer;
  const keel::ModelFolder folder = keel::fetch_model(argv[1], files, ".", argc > 3 ? argv[3] : "");
  fmt::print("{}\n{}\n", folder.path, folder.revision);
  return 0;
} catch (const std::exception& error) {
  keel::print_note(error.what());
  return keel::exit_status(error);
}
