#pragma once

// When a message of a reduction fails, UCC 1.8 logs the error and then reports success, with
// garbage for a result. Its log is the only place where that shows, so we read the log.
namespace shardwright {

/// Keeps UCC's errors from now on, in place of printing them. It forgets any earlier ones.
void watch_ucc_log();

/// Throws LinkFailure if UCC has logged an error since then.
void check_ucc_log();

}  // namespace shardwright
