// The members of a config file, as if each had been typed after its flag, so that both go through
// one parser.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "common/json_fwd.h"

namespace kvstress {

// `name` is spelt as the flag, and `what` names the member in errors. A null has no values.
using SettingVisitor =
    std::function<void(const std::string& name, std::span<const std::string> values,
                       const std::string& what, bool is_null)>;

// Members named in `skipped` may hold anything.
void for_each_setting(const Json& object, std::string_view source, const SettingVisitor& visit,
                      std::span<const std::string_view> skipped = {});

}  // namespace kvstress
