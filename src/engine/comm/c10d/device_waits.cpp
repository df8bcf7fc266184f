#include "engine/comm/c10d/device_waits.h"

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <deque>
#include <mutex>
#include <thread>

#include "run/heartbeat.h"

namespace keel {
namespace {

class DeviceWaits {
 public:
  struct Marks {
    c10::Event before, after;
  };

  explicit DeviceWaits(c10::Device place)
      : thread_([this, place](const std::stop_token& stop) { watch(stop, place); }) {}

  void add(Marks marks) {
    const std::scoped_lock lock(mutex_);
    waits_.push_back(std::move(marks));
  }

 private:
  void watch(const std::stop_token& stop, c10::Device place) try {
    c10::impl::VirtualGuardImpl(place.type()).setDevice(place);
    std::optional<Waiting> waiting;
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
      const std::scoped_lock lock(mutex_);
      for (; !waits_.empty() && waits_.front().after.query(); waits_.pop_front()) note_progress();
      if (waits_.empty() || !waits_.front().before.query()) {
        waiting.reset();
      } else if (!waiting) {
        waiting.emplace();
      }
    }
  } catch (const std::exception& error) {
    exit_with_error(error.what());
  }

  std::mutex mutex_;
  std::deque<Marks> waits_;
  std::jthread thread_;
};

}  // namespace

void watch_device_wait(c10::Device place, const std::function<void()>& wait) {
  static DeviceWaits waits(place);
  const c10::Stream stream = c10::impl::VirtualGuardImpl(place.type()).getStream(place);
  DeviceWaits::Marks marks{c10::Event(place.type()), c10::Event(place.type())};
  marks.before.record(stream);
  wait();
  marks.after.record(stream);
  waits.add(std::move(marks));
}

}  // namespace keel
