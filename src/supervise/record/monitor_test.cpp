#include <atomic>
#include <future>

#include "supervise/record/energy_meter.h"
#include "supervise/record/status_outlet.h"
#include "support/helpers.h"

namespace keel {
namespace {

using testing::DoubleEq;
using testing::ElementsAre;
using testing::Pair;

TEST(EnergyMeter, GpusAreMeasuredWhileNvmlAnswersAndElseTakenAtTheirRating) {
  EnergyMeter meter("/no/such/folder", 64);
  meter.use({.gpus = 8, .gpu_name = "NVIDIA H100 80GB HBM3"});
  meter.advance(10);
  meter.set_gpu_watts(4000);
  meter.advance(2);
  EXPECT_THAT(meter.joules(), ElementsAre(Pair("estimate", 8 * 700 * 10), Pair("nvml", 8000)));
}

// The folders are those of the kernel's Documentation/power/powercap/powercap.rst.
TEST(EnergyMeter, RaplCountsEachPartOnceAcrossAWrapAndOnlyThisHostsShare) {
  const ScratchFolder folder;
  const auto set = [&](const std::string& zone, const char* name, int64_t joules) {
    folder.write(zone + "/name", name);
    folder.write(zone + "/max_energy_range_uj", "1000000000\n");
    folder.write(zone + "/energy_uj", std::to_string(joules * 1'000'000) + "\n");
  };
  const auto set_all = [&](int64_t package, int64_t others) {
    set("intel-rapl:0", "package-0\n", package);
    set("intel-rapl:0:0", "core\n", others);
    set("intel-rapl:0:1", "dram\n", others);
    set("intel-rapl:1", "psys\n", others);
    set("intel-rapl-mmio:0", "package-0\n", others);
  };
  EnergyMeter meter(folder.path(), 16);
  meter.use({.threads = 12, .local_threads = 4});
  set_all(900, 0);
  meter.advance(1);
  EXPECT_THAT(meter.joules(), ElementsAre(Pair("estimate", 12 * 5)));
  set_all(100, 40);
  meter.advance(1);
  EXPECT_THAT(meter.joules(),
              ElementsAre(Pair("estimate", 20 * 5), Pair("rapl", DoubleEq((200 + 40) / 4.0))));
  fs::remove(folder.path() / "intel-rapl:0:1/energy_uj");
  meter.advance(1);
  EXPECT_EQ(meter.joules().at("estimate"), 32 * 5);
}

TEST(StatusOutlet, AFolderThatHangsCostsOneWarningAndHoldsNothingUp) {
  std::promise<void> answer;
  testing::internal::CaptureStderr();
  {
    StatusOutlet outlet("/site/status.json", 0.01,
                        [hang = answer.get_future().share()](auto&&...) { hang.wait(); });
    for (int64_t step = 0; step < 30; ++step) {
      outlet.send({.step = step});
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "warning: /site does not answer; the run goes on, but an exporter will not see it there\n");
  answer.set_value();
}

TEST(StatusOutlet, TheLastStatusIsWrittenBeforeItEnds) {
  std::atomic<int64_t> written = -1;
  {
    StatusOutlet outlet("status.json", 600, [&](const Path&, const auto& status) { written = status.step; });
    for (int64_t step = 0; step <= 1000; ++step) outlet.send({.step = step});
  }
  EXPECT_EQ(written, 1000);
}

}  // namespace
}  // namespace keel
