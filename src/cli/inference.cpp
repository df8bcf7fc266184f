#include "cli/inference.h"

#include "cluster/supervise/model_checks.h"

namespace keel {

Command& add_inference_flags(Command& command, InferenceFlags& flags) {
  return command.argument("MODEL", flags.model, "A Hugging Face folder, a hub name, a run, or RUN@STEP")
      .argument("--device", flags.device.device, "Where to compute (default: the best one present)")
      .choices({"auto", "cpu", "cuda", "xpu"})
      .argument("--precision", flags.precision, "Of weights and activations (default: fp32)")
      .choices({"fp32", "bf16"})
      .argument("--kernels", flags.device.kernels,
                "Which kernels to use (default: fused where the device has them)")
      .choices({"auto", "fused", "portable"})
      .threads(flags.device.threads)
      .json(flags.json);
}

Inference::Inference(const InferenceFlags& flags)
    : device_(flags.device),
      worker_(1, std::vector<Host>(), flags.device.threads),
      source_(open_model(flags.model, ModelFiles::kWeights)),
      spec_(load_model_spec(source_.folder)),
      tokenizer_(Tokenizer::load(source_.folder)) {
  device_.precision = flags.precision == "bf16" ? Precision::kBf16 : Precision::kFp32;
  check_vocabulary(source_, spec_, tokenizer_);
  check_custom_code(source_, spec_);
}

WorkerClient& Inference::load() {
  check_inference_memory(spec_, device_.precision, worker_.open_devices(device_).front());
  worker_.insist_on("quick");
  verify_weights(source_, spec_);
  worker_.load_model(source_);
  return worker_;
}

}  // namespace keel
