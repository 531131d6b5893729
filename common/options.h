// Tasks and policies as users write them: `name:key=value:key=value`.
#pragma once

#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

// A key that was asked for. The same calls thus parse a spec and document it for `list`.
struct OptionInfo {
  std::string key;
  std::string fallback;
  std::string help;
};

class Options {
 public:
  // `kind` is "task" or "policy", for messages. Names and keys may be in any letter case.
  Options(std::string_view kind, std::string_view spec);

  const std::string& name() const { return name_; }
  const std::string& spec() const { return spec_; }

  static constexpr int kNoLimit = std::numeric_limits<int>::max();

  // The value as typed, if the key is given. `fallback` describes what applies otherwise.
  std::optional<std::string> text(std::string_view key, std::string_view fallback,
                                  std::string_view help);
  std::optional<int> optional_integer(std::string_view key, std::string_view fallback, int min,
                                      int max, std::string_view help);
  int integer(std::string_view key, int fallback, int min, int max, std::string_view help);
  double real(std::string_view key, double fallback, double min, double max, std::string_view help);
  // The first choice is the default.
  std::string choice(std::string_view key, std::initializer_list<std::string_view> choices,
                     std::string_view help);
  // on/off, true/false, yes/no or 1/0.
  bool flag(std::string_view key, bool fallback, std::string_view help);

  // Call after every key has been asked for.
  void refuse_unknown_keys() const;
  const std::vector<OptionInfo>& asked() const { return asked_; }

  // Throws an Error that names this spec.
  [[noreturn]] void refuse(std::string_view reason) const;

 private:
  struct Setting {
    std::string key;
    std::string value;
  };

  std::string kind_;
  std::string spec_;
  std::string name_;
  std::vector<Setting> settings_;
  std::vector<OptionInfo> asked_;
};

}  // namespace kvstress
