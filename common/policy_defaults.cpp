#include "common/policy_defaults.h"

#include <algorithm>

#include "common/text.h"

namespace kvstress {
namespace {

// The keys and values of `preset` that the policy takes and does not name itself.
std::vector<std::pair<std::string, std::string>> supplied(const std::string& preset,
                                                          const Options& policy) {
  const Options keys("policy default", preset);
  if (keys.name() != policy.name() && keys.name() != policy.given("base")) return {};
  std::vector<std::pair<std::string, std::string>> settings;
  const std::vector<std::string> parts = split(keys.spec(), ':');
  for (const std::string& part : std::span(parts).subspan(1)) {
    const std::string key = ascii_lower(trim(part.substr(0, part.find('='))));
    if (!policy.given(key)) settings.emplace_back(key, keys.given(key).value());
  }
  return settings;
}

}  // namespace

void prefer_defaults(Options& policy, std::span<const std::string> defaults) {
  for (const std::string& preset : defaults) {
    for (const auto& [key, value] : supplied(preset, policy)) policy.prefer(key, value);
  }
}

std::vector<std::string> defaults_in_use(std::span<const std::string> defaults,
                                         std::span<const std::string> policies) {
  std::vector<std::string> used;
  for (const std::string& preset : defaults) {
    const auto takes_it = [&](const std::string& spec) {
      return !supplied(preset, Options("policy", spec)).empty();
    };
    if (std::any_of(policies.begin(), policies.end(), takes_it)) used.push_back(preset);
  }
  return used;
}

}  // namespace kvstress
