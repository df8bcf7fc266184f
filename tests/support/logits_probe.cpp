// logits_probe FOLDER KERNELS ID... writes the engine's fp32 logits for the ids to standard output.
#include <cstdio>

#include "engine/infer/scorer.h"

namespace keel {
namespace {

bool write_logits(const std::vector<std::string>& arguments) {
  const ModelSpec spec = load_model_spec(arguments.at(0));
  const Device device({.device = "cpu", .kernels = arguments.at(1), .threads = 2});
  Groups groups;
  const Model model(spec, device, groups, *open_hub_weights(arguments.at(0), spec));
  std::vector<TokenId> ids;
  for (size_t i = 2; i < arguments.size(); ++i) ids.push_back(std::stoi(arguments[i]));
  const Sequence sequence = unlabelled_sequence(ids);
  const Tensor logits = model.logits(model.pack({{&sequence, 1}}), sequence.tokens);
  return std::fwrite(logits.data_ptr(), logits.nbytes(), 1, stdout) == 1;
}

}  // namespace
}  // namespace keel

int main(int argc, char** argv) try {
  return keel::write_logits({argv + 1, argv + argc}) ? 0 : 1;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
