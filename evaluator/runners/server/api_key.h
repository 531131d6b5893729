// An endpoint's key, which comes from the environment and goes nowhere but to that endpoint.
#pragma once

#include <string>
#include <string_view>

#include "evaluator/settings/endpoint.h"

namespace kvstress {

class ApiKey {
 public:
  // From the endpoint's own variable, which must be set, or else from KVSTRESS_API_KEY. Empty for
  // an endpoint that a file named: anyone may have written that, to choose what is sent where.
  explicit ApiKey(const Endpoint& endpoint);

  bool empty() const { return key_.empty(); }
  const std::string& variable() const { return variable_; }
  std::string header() const { return "Authorization: Bearer " + key_; }

  // A server's words, with `***` for the key. Pieces of it go too, since an echo may be cut short
  // or have some characters escaped.
  std::string hide_in_message(std::string_view text) const;
  // The same for a model's reply, which must not be mangled by chance: the pieces are longer, and a
  // placeholder such as "none" is left alone.
  std::string hide_in_output(std::string_view text) const;

 private:
  std::string hide(std::string_view text, size_t piece_bytes) const;

  std::string variable_;
  std::string key_;
};

}  // namespace kvstress
