#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <algorithm>

#include "launch/rendezvous.h"

namespace shardwright {

/// The Rendezvous as the store in which a c10d back end leaves its addresses. A wait has no limit,
/// and ends with the generation.
class RendezvousStore : public c10d::Store {
 public:
  using Keys = std::vector<std::string>;

  explicit RendezvousStore(const Rendezvous& rendezvous) : rendezvous_(rendezvous) {}

  c10::intrusive_ptr<Store> clone() override {
    return c10::make_intrusive<RendezvousStore>(rendezvous_);
  }
  void set(const std::string& key, const std::vector<uint8_t>& value) override {
    rendezvous_.offer(key, std::string(value.begin(), value.end()), kAnyone);
  }
  std::vector<uint8_t> get(const std::string& key) override {
    const std::string value = rendezvous_.collect(key, {kAnyone}).front();
    return {value.begin(), value.end()};
  }
  void wait(const Keys& keys) override {
    for (const std::string& key : keys) get(key);
  }
  void wait(const Keys& keys, const std::chrono::milliseconds& /*timeout*/) override { wait(keys); }

  /// It does not wait for the coordinator, so a key is first seen by a later call. Back ends only
  /// poll with this, for each other's distress signals.
  bool check(const Keys& keys) override {
    return !rendezvous_.has_ended() && std::ranges::all_of(keys, [&](const std::string& key) {
      return rendezvous_.poll(key, {kAnyone}).has_value();
    });
  }

  int64_t add(const std::string& /*key*/, int64_t /*value*/) override { refuse("add"); }
  bool deleteKey(const std::string& /*key*/) override { refuse("deleteKey"); }
  int64_t getNumKeys() override { refuse("getNumKeys"); }

 private:
  static constexpr int kAnyone = -1;

  [[noreturn]] static void refuse(std::string_view call) {
    throw Failure("a c10d back end called Store::{}, which the rendezvous does not have", call);
  }

  Rendezvous rendezvous_;
};

}  // namespace shardwright
