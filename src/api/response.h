#pragma once

#include "api/choice.h"
#include "serve/service.h"

namespace shardwright {

/// A request that is being answered, in OpenAI's shapes. Destroying it cancels the work.
class Response {
 public:
  /// Throws what Service::submit does.
  Response(Request request, const ServedModel& model, Service& service);

  bool streams() const { return request_.streams; }
  bool is_finished() const;
  /// Waits up to `seconds` for more tokens. Throws Unavailable if the ranks failed.
  void advance(double seconds);

  /// The server-sent events that are ready. The last end the stream.
  std::string take_events();
  /// The body of a response that does not stream, once it is finished.
  std::string take_whole();

 private:
  Json envelope() const;
  Json describe(int index, const Delta& delta) const;
  Json usage() const;

  Request request_;
  const ServedModel& model_;
  std::string id_;
  int64_t created_;
  int64_t prompt_tokens_ = 0;
  std::vector<Choice> choices_;
  std::optional<Stream> stream_;
  bool has_opened_ = false;
};

std::string error_body(const ApiError& error);
std::string server_sent_event(const std::string& data);
/// Bytes that are not UTF-8, which an error may quote, are replaced.
std::string to_text(const Json& value);

}  // namespace shardwright
