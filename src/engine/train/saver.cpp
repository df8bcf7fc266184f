#include "engine/train/saver.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/StreamGuard.h>

#include "engine/device/device.h"
#include "run/heartbeat.h"

namespace keel {
namespace {

double thread_cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

Saver::Saver(Path folder, int64_t rank, std::vector<File> files, at::Device place, bool in_background,
             OnWritten on_written)
    : place_(place), files_(std::move(files)), needs_snapshot_(in_background) {
  if (in_background && !place.is_cpu()) start_copying();
  writer_ = std::jthread([this, folder = std::move(folder), rank, on_written = std::move(on_written)] {
    std::packaged_task<SavedFiles()> task([&] { return write(folder, rank); });
    task();
    on_written(task.get_future());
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
  for (File& file : files_) {
    for (Tensor& tensor : file.tensors) {
      tensor = empty_on_host(tensor.sizes(), at::kFloat, place_).copy_(tensor, /*non_blocking=*/true);
      note_progress();
    }
  }
  copied_.emplace(place_.type()).record(side);
}

void Saver::finish_snapshot() {
  if (!std::exchange(needs_snapshot_, false)) return;
  if (copied_) {
    copied_->block(c10::impl::VirtualGuardImpl(place_.type()).getStream(place_));
    return;
  }
  const Stopwatch copying;
  const std::scoped_lock lock(mutex_);
  for (File& file : files_) {
    for (Tensor& tensor : file.tensors) {
      if (tensor.defined()) tensor = tensor.clone();
    }
  }
  copy_seconds_ = copying.seconds();
}

void Saver::read(Tensor& tensor, int64_t first, std::span<float> out) {
  const std::scoped_lock lock(mutex_);
  if (tensor.is_cpu()) {
    std::copy_n(tensor.const_data_ptr<float>() + first, out.size(), out.begin());
  } else {
    at::from_blob(out.data(), {std::ssize(out)}, at::kFloat).copy_(tensor.narrow(0, first, std::ssize(out)));
  }
  if (first + std::ssize(out) == tensor.numel()) tensor.reset();
}

SavedFiles Saver::write(const Path& folder, int64_t rank) {
  // A new thread starts on the host's first accelerator.
  if (!place_.is_cpu()) c10::impl::VirtualGuardImpl(place_.type()).setDevice(place_);
  if (copied_) copied_->synchronize();
  fs::create_directories(folder);
  RankFiles written;
  for (File& file : files_) {
    write_checkpoint_file(
        folder, file.state, rank, file.pieces,
        [&](size_t piece, int64_t first, std::span<float> out) { read(file.tensors[piece], first, out); },
        written);
  }
  const std::scoped_lock lock(mutex_);
  return {written, copy_seconds_, thread_cpu_seconds()};
}

}  // namespace keel
