#include <mpi.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/units.h"
#include "engine/comm/transport.h"

namespace keel {
namespace {

// One thread at a time calls MPI, which every implementation allows.
std::mutex mpi_mutex;

void check(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail("MPI failed: {}", text.data());
}

// MPI's own waiting spins, taking a core from computation. This sleeps for a small share of the time waited
// so far.
void wait_politely(std::vector<MPI_Request>& requests) {
  constexpr double kSpinSeconds = 30e-6;
  constexpr double kLongestSleepSeconds = 500e-6;
  // A message that is cut into fragments moves on a little with each look.
  constexpr int kLooks = 8;
  thread_local const int precise_sleeps [[maybe_unused]] = prctl(PR_SET_TIMERSLACK, 5000);
  for (const Stopwatch waiting;;) {
    for (int look = 0; look < kLooks; ++look) {
      const std::scoped_lock lock(mpi_mutex);
      int done = 0;
      check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE));
      if (done != 0) return;
    }
    if (const double seconds = waiting.seconds(); seconds > kSpinSeconds) {
      std::this_thread::sleep_for(
          std::chrono::duration<double>(std::clamp(seconds / 8, kSpinSeconds, kLongestSleepSeconds)));
    }
  }
}

}  // namespace

std::string transport_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  check(MPI_Get_library_version(text.data(), &length));
  const std::string_view whole = text.data();
  return std::string(whole.substr(0, whole.find_first_of(",\n")));
}

void open_transport(int64_t rank, int64_t ranks) {
#ifdef __SANITIZE_ADDRESS__
  // Open MPI would write its hooks over the sanitizer's mmap and its neighbours.
  setenv("OMPI_MCA_memory", "^patcher", 1);
#endif
  int threading = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading));
  check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
  if (threading < MPI_THREAD_SERIALIZED)
    fail("this MPI was built without support for threads; use one that has it");
  int mpi_rank = 0;
  int mpi_ranks = 0;
  check(MPI_Comm_rank(MPI_COMM_WORLD, &mpi_rank));
  check(MPI_Comm_size(MPI_COMM_WORLD, &mpi_ranks));
  if (mpi_rank != rank || mpi_ranks != ranks) {
    fail("rank {} of {} is {} of {} to MPI; use the mpirun of the MPI that Keel was built with", rank, ranks,
         mpi_rank, mpi_ranks);
  }
}

void transfer(std::span<const Transfer> messages, int tag, bool unbuffered) {
  // MPI counts in 32 bits.
  constexpr size_t kLongestBytes = size_t{1} << 30;
  std::vector<MPI_Request> requests;
  {
    const std::scoped_lock lock(mpi_mutex);
    for (const Transfer& message : messages) {
      for (size_t first = 0; first < message.bytes.size(); first += kLongestBytes) {
        void* data = &message.bytes[first];
        const auto count = static_cast<int>(std::min(kLongestBytes, message.bytes.size() - first));
        const auto peer = static_cast<int>(message.rank);
        MPI_Request* request = &requests.emplace_back();
        if (message.is_send) {
          check((unbuffered ? MPI_Issend : MPI_Isend)(data, count, MPI_BYTE, peer, tag, MPI_COMM_WORLD,
                                                      request));
        } else {
          check(MPI_Irecv(data, count, MPI_BYTE, peer, tag, MPI_COMM_WORLD, request));
        }
      }
    }
  }
  wait_politely(requests);
}

}  // namespace keel
