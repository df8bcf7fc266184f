#include "engine/train/saver.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/StreamGuard.h>

#include "base/json.h"
#include "engine/device/device.h"
#include "run/vitals.h"

namespace keel {
namespace {

double thread_processor_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

Saver::Saver(Path folder, int64_t rank, std::vector<Piece> pieces, std::vector<Tensor> numbers,
             at::Device place, bool in_background)
    : place_(place), numbers_(std::move(numbers)), is_holding_(in_background) {
  if (in_background && !place.is_cpu()) start_copying();
  written_ =
      std::async(std::launch::async, [this, folder = std::move(folder), rank, pieces = std::move(pieces)] {
        return write(folder, rank, pieces);
      });
}

// The sources are the optimizer's own buffers, which outlive any stream's work.
void Saver::start_copying() {
  const c10::impl::VirtualGuardImpl runtime(place_.type());
  const c10::Stream side = runtime.getStreamFromGlobalPool(place_);
  c10::Event updated(place_.type());
  updated.record(runtime.getStream(place_));
  updated.block(side);
  const c10::StreamGuard on_side(side);
  for (Tensor& numbers : numbers_) {
    numbers = empty_on_host(numbers.sizes(), at::kFloat, place_).copy_(numbers, /*non_blocking=*/true);
    note_progress();
  }
  copied_.emplace(place_.type()).record(side);
}

void Saver::let_go() {
  if (!std::exchange(is_holding_, false)) return;
  if (copied_) {
    copied_->block(c10::impl::VirtualGuardImpl(place_.type()).getStream(place_));
    return;
  }
  const Stopwatch copying;
  const std::scoped_lock lock(mutex_);
  for (Tensor& numbers : numbers_) {
    if (numbers.defined()) numbers = numbers.clone();
  }
  stalled_seconds_ = copying.seconds();
}

void Saver::read(size_t index, int64_t first, std::span<float> out) {
  const std::scoped_lock lock(mutex_);
  Tensor& numbers = numbers_[index];
  if (numbers.is_cpu()) {
    std::copy_n(numbers.const_data_ptr<float>() + first, out.size(), out.begin());
  } else {
    at::from_blob(out.data(), {std::ssize(out)}, at::kFloat).copy_(numbers.narrow(0, first, std::ssize(out)));
  }
  if (first + std::ssize(out) == numbers.numel()) numbers.reset();
}

Saver::Outcome Saver::write(const Path& folder, int64_t rank, const std::vector<Piece>& pieces) {
  // A new thread starts on the host's first accelerator.
  if (!place_.is_cpu()) c10::impl::VirtualGuardImpl(place_.type()).setDevice(place_);
  if (copied_) copied_->synchronize();
  Json files = Json::array();
  for (size_t earlier = 0; const char* state : kCheckpointStates) {
    files.push_back(write_checkpoint_file(
        folder, state, rank, pieces,
        [&](size_t piece, int64_t first, std::span<float> out) { read(earlier + piece, first, out); }));
    earlier += pieces.size();
  }
  return {.files = files.dump(), .processor_seconds = thread_processor_seconds()};
}

std::optional<Saver::Outcome> Saver::outcome() const {
  if (written_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return {};
  Outcome outcome = written_.get();
  outcome.stalled_seconds = stalled_seconds_;
  return outcome;
}

}  // namespace keel
