// Tasks and policies as users write them: `name:key=value:key=value`.
#pragma once

#include <limits>
#include <optional>
#include <span>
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

  // Makes `value` the key's default, whatever those who ask for it later propose.
  void prefer(std::string_view key, std::string_view value);
  // What the user wrote for a key, in lower case. It does not count as asking for the key.
  std::optional<std::string> given(std::string_view key) const;

  // The value as typed, if the key is given. `fallback` describes what applies otherwise.
  std::optional<std::string> text(std::string_view key, std::string_view fallback,
                                  std::string_view help);
  std::optional<int> optional_integer(std::string_view key, std::string_view fallback, int min,
                                      int max, std::string_view help);
  int integer(std::string_view key, int fallback, int min, int max, std::string_view help);
  double real(std::string_view key, double fallback, double min, double max, std::string_view help);
  std::optional<double> optional_real(std::string_view key, std::string_view fallback, double min,
                                      double max, std::string_view help);
  // The first choice is the default.
  std::string choice(std::string_view key, const std::vector<std::string_view>& choices,
                     std::string_view help);
  // on/off, true/false, yes/no or 1/0.
  bool flag(std::string_view key, bool fallback, std::string_view help);

  // Call after every key has been asked for.
  void refuse_unknown_keys() const;
  const std::vector<OptionInfo>& asked() const { return asked_; }

  // Throws an Error that names this spec.
  [[noreturn]] void refuse(std::string_view reason) const;

 private:
  struct KeyValue {
    std::string key;
    std::string value;
  };

  std::string kind_;
  std::string spec_;
  std::string name_;
  std::vector<KeyValue> settings_;
  std::vector<KeyValue> preferred_;
  std::vector<OptionInfo> asked_;
};

// `spec` with the settings added, in place of any that it has for the same keys.
std::string with_settings(std::string_view spec, std::span<const std::string> settings);

// The specs that a list of tasks or policies stands for, once its swept values are written out.
class SpecList {
 public:
  // Adds one spec for each combination of values written `key=a+b+c`, in order. A value that names
  // a file is never split.
  void add_swept(std::string_view spec);
  // The first of each, in order.
  const std::vector<std::string>& specs() const { return specs_; }

 private:
  std::vector<std::string> specs_;
  size_t offered_ = 0;  // Repeats count, as they take time too.
};

// A run may have its own defaults for the keys of policies, each written `name:key=value`. They let
// a stored cell keep its name and its meaning after a key's default has changed.
//
// Makes them the defaults of a policy that has that name, or whose spec gives it as `base`.
void prefer_defaults(Options& policy, std::span<const std::string> defaults);
// Those that supply a key to one of the policies.
std::vector<std::string> defaults_in_use(std::span<const std::string> defaults,
                                         std::span<const std::string> policies);

}  // namespace kvstress
