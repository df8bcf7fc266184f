// What belongs to a whole process, its signals included, is changed only in a child.
#include "base/system.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/file.h"
#include "base/signals.h"
#include "support/helpers.h"

namespace keel {
namespace {

// The child exits with 0 if `holds` returns true, or with the status of what it throws.
template <class Check>
void expect_in_child(const Check& holds, int status = 0) {
  const auto outcome = [&] {
    try {
      return holds() ? 0 : 99;
    } catch (const std::exception& error) {
      return exit_status(error);
    }
  };
  EXPECT_EXIT(_exit(outcome()), testing::ExitedWithCode(status), "");
}

TEST(SystemDeathTest, TheCacheFollowsTheEnvironment) {
  const auto cache_with = [](const char* home, const char* xdg, const char* own) {
    setenv("HOME", home, 1);
    setenv("XDG_CACHE_HOME", xdg, 1);
    setenv("KEEL_CACHE", own, 1);
    return cache_folder();
  };
  expect_in_child([&] { return cache_with("/h", "", "") == "/h/.cache/keel"; });
  expect_in_child([&] { return cache_with("/h", "/x", "") == "/x/keel"; });
  expect_in_child([&] { return cache_with("/h", "/x", "own") == fs::current_path() / "own"; });
  expect_in_child([&] { return cache_with("", "", "").empty(); }, kExitBadInput);
}

TEST(SystemDeathTest, ProcessorsFollowTheAffinity) {
  expect_in_child([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof(one), &one) == 0 && available_processors() == 1;
  });
}

TEST(SystemDeathTest, MemoryFollowsTheResourceLimit) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizer cannot live within a limit";
#endif
  expect_in_child([] {
    constexpr int64_t kLimitBytes = int64_t{256} << 20;
    const rlimit limit{.rlim_cur = kLimitBytes, .rlim_max = kLimitBytes};
    return setrlimit(RLIMIT_DATA, &limit) == 0 && available_memory_bytes() > 0 &&
           available_memory_bytes() < kLimitBytes;
  });
}

TEST(System, PeakMemoryCountsWhatWasTouched) {
  const std::string block(64 << 20, 'x');
  EXPECT_GE(peak_resident_bytes(), std::ssize(block));
}

TEST(System, KnowsTheProgramsFolder) { EXPECT_TRUE(fs::exists(program_folder() / "base_test")); }

TEST(SignalsDeathTest, EachStopSignalBecomesARequest) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    expect_in_child([&] {
      std::signal(SIGHUP, SIG_DFL);
      catch_stop_signals();
      // The second is the echo that wrappers send.
      return !stop_requested() && raise(signal) == 0 && raise(signal) == 0 && stop_requested();
    });
  }
}

TEST(SignalsDeathTest, NohupIsRespected) {
  expect_in_child([] {
    std::signal(SIGHUP, SIG_IGN);
    catch_stop_signals();
    return raise(SIGHUP) == 0 && !stop_requested();
  });
}

TEST(SignalsDeathTest, ALaterCtrlCEndsTheProcess) {
  const auto interrupt_twice = [] {
    catch_stop_signals();
    raise(SIGINT);
    std::this_thread::sleep_for(std::chrono::milliseconds(550));
    return raise(SIGINT) == 0;
  };
  expect_in_child(interrupt_twice, kExitStopped);
}

TEST(SignalsDeathTest, ARequestEndsTheWaitForALock) {
  const ScratchFolder scratch;
  const FileLock held = FileLock::acquire(scratch.path() / "lock");
  const auto wait = [&] {
    catch_stop_signals();
    raise(SIGTERM);
    return !FileLock::acquire(scratch.path() / "lock").token().empty();
  };
  expect_in_child(wait, kExitStopped);
}

}  // namespace
}  // namespace keel
