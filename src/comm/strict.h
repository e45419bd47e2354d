#pragma once

#include "comm/communicator.h"

namespace shardwright {

/// The least forgiving transport that the contract allows, for finding code that relies on more.
/// Each operation blocks until its peers match it, and its outputs hold NaN until it is awaited.
std::unique_ptr<Communicator> make_strict(std::unique_ptr<Communicator> inner);

}  // namespace shardwright
