// A setting is declared once, as its name, its help and the reader that stores it in its member.
// The command line and config files both go through that.
#pragma once

#include <functional>
#include <type_traits>

#include "common/json_fwd.h"
#include "common/setting.h"

namespace kvstress {

// What a reader is given.
using Given = const SettingValue&;

enum class Repeat {
  kOnce,
  kMany,  // `--flag a --flag b`.
  kRest,  // As kMany, and `--flag a b`. Operands must then stand before the flag.
};

struct Setting {
  std::string name;         // As a flag, without the dashes.
  std::string placeholder;  // In the help: "FILE", or "N,.." for a list. Empty for a switch.
  std::string help;         // With the default, if there is one.
  std::function<void(Given)> read;
  Repeat repeat = placeholder.ends_with(",..") ? Repeat::kMany : Repeat::kOnce;

  // A switch that is off asks for nothing, so nothing refuses it.
  bool is_asked_for_by(Given value) const { return !placeholder.empty() || value.is_on(); }
};

// The reader of a switch, a list of texts or a text, by the member's type.
template <typename Member>
std::function<void(Given)> into(Member& member) {
  return [&member](Given value) {
    if constexpr (std::is_same_v<Member, bool>) {
      member = value.is_on();
    } else if constexpr (std::is_same_v<Member, std::vector<std::string>>) {
      member = value.texts();
    } else {
      member = value.text();
    }
  };
}

using Settings = std::vector<Setting>;

Settings operator+(Settings settings, const Settings& more);
// For a setting whose default, or whose part, is another in some command.
void reword(Settings& settings, std::string_view name, std::string help);

struct SettingsFile {
  std::string name;
  SettingValue::Source source = SettingValue::Source::kFile;
  std::string_view key_is = "a setting";  // For the error that says what an unknown key is not.
  std::vector<std::string_view> skipped;  // Keys that may hold anything.
};

// Reads each member of `object` as if it had been typed after its flag. A null is no value.
void read_settings(const Json& object, const Settings& settings, const SettingsFile& file);

}  // namespace kvstress
