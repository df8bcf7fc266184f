// Where this rank's time goes, and on request a trace of it. An accelerator runs behind its host, so its
// times come from events on its computing stream.
#pragma once

#include <c10/core/Event.h>

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "run/results.h"

namespace keel {

// What the computation may be waiting for. The last is no wait, but work whose amount the router decides.
enum class Wait : uint8_t { kTensor, kData, kPipeline, kBubble, kExpert, kContext, kRoutedWork };

class StepTimer {
 public:
  // Lasts as long as this object. Outside a step it is not recorded.
  class Span {
   public:
    Span(StepTimer& timer, Wait wait);
    // Appears only in the trace.
    Span(StepTimer& timer, std::string name);
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span();

   private:
    StepTimer& timer_;
    std::optional<size_t> index_;
  };

  explicit StepTimer(c10::Device place = c10::kCPU) : place_(place) {}

  void start_step(bool traced);
  // Notes the time, and returns the note's number.
  size_t mark();
  // Waits for nothing: on an accelerator the step ends at the last mark that it has passed.
  RankTimes finish_step();

 private:
  struct Record {
    std::string name;
    std::optional<Wait> wait;
    size_t first_mark = 0;
    size_t last_mark = 0;
  };

  size_t open(std::string name, std::optional<Wait> wait);
  // In seconds from the first.
  std::vector<double> read_marks() const;

  c10::Device place_;
  bool is_in_step_ = false;
  bool traced_ = false;
  std::vector<double> host_marks_;
  std::deque<c10::Event> device_marks_;  // kept from step to step
  std::vector<Record> records_;
};

}  // namespace keel
