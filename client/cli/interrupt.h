#pragma once

namespace embedserve::cli {

// From now on the first Ctrl-C, SIGTERM or SIGHUP only makes Interrupted() true, so that a command
// can remove its temporary file. The same signal again ends the process.
void CatchInterrupts();

bool Interrupted();

}  // namespace embedserve::cli
