// Turns Ctrl-C, SIGTERM and a closed terminal into a request that long work polls.
#pragma once

namespace keel {

// The first such signal sets the request. A later Ctrl-C ends the process at once with status 75, which is
// safe because everything stored is written atomically.
void catch_stop_signals();
bool stop_requested();
// Throws Stopped if a stop was requested.
void throw_if_stop_requested();

}  // namespace keel
