// Where this rank's time goes, and on request a trace of it.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/run/results.h"

namespace keel {

// What the computing thread may be waiting for.
enum class Wait : uint8_t { kTensor, kData, kPipeline, kBubble };

class Timeline {
 public:
  // Lasts as long as this object.
  class Span {
   public:
    Span(Timeline& timeline, Wait wait);
    // Appears only in the trace.
    Span(Timeline& timeline, std::string name);
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span();

   private:
    Timeline& timeline_;
    std::string name_;
    double* total_ = nullptr;
    double start_;
  };

  void start_step(bool traced);
  RankTimes finish_step();

 private:
  double start_ = 0;
  std::array<double, 4> waited_{};
  bool traced_ = false;
  std::vector<TraceSpan> spans_;
};

}  // namespace keel
