#pragma once

#include "comm/communicator.h"

// Groups that run each operation on copies of its tensors. An operation blocks until its peers
// match it, which the contract allows, and its results appear when it is awaited.
namespace shardwright {

/// The least forgiving group, for finding code that relies on more than the contract: outputs hold
/// NaN until they are awaited.
std::unique_ptr<Communicator> make_strict(std::unique_ptr<Communicator> inner);

/// Carries tensors of any device over a group that takes CPU tensors.
std::unique_ptr<Communicator> through_host(std::unique_ptr<Communicator> inner);

}  // namespace shardwright
