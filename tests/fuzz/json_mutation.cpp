#include "tests/fuzz/json_mutation.h"

#include "common/json.h"
#include "common/text.h"

namespace kvstress::fuzz {
namespace {

constexpr const char* kEdgeValues = R"([null, true, false, 0, 1, -1, 2, 3, 0.5, 1.5, -0.0, 255,
  4096, 65536, 16777216, 2147483647, 2147483648, 4294967297, 9223372036854775807,
  18446744073709551615, -2147483649, 1e-45, 1e-320, 3e38, 1e308, -1e308, "", " ", "1", "\u0000",
  "<b>&\"\\\n", "\u4e2d\u0301", [], {}, [0], [[]], [null]])";

class JsonMutator {
 public:
  JsonMutator(Rng& rng, std::span<const std::string> words, void (*mutate_bytes)(std::string&))
      : rng_(rng), words_(words), mutate_bytes_(mutate_bytes) {}

  void mutate(Json& root) {
    Json other = new_value(root);
    Json& value = pick(root);
    const bool keeps_type = &value == &root || rng_.below(3) > 0;
    if (keeps_type && value.is_string()) {
      mutate_bytes_(value.get_ref<std::string&>());
    } else if (keeps_type && value.is_number()) {
      value = near(value.get<double>());
    } else if (keeps_type && value.is_structured()) {
      change_members(value, std::move(other));
    } else {
      value = std::move(other);
    }
  }

 private:
  Json::iterator any_member(Json& value) {
    return std::next(value.begin(), static_cast<ptrdiff_t>(rng_.below(value.size())));
  }

  // Level by level, so that a vocabulary is chosen no more often than a flag beside it.
  Json& pick(Json& value) {
    const bool stops = !value.is_structured() || value.empty() || rng_.below(6) == 0;
    return stops ? value : pick(*any_member(value));
  }

  std::string word() { return words_.empty() ? "" : words_[rng_.below(words_.size())]; }

  Json new_value(Json& root) {
    static Json edges = Json::parse(kEdgeValues);
    const uint64_t source = rng_.below(4);
    if (source == 0) return word();
    return source == 1 ? pick(root) : *any_member(edges);
  }

  Json near(double number) {
    const std::array choices = {number + 1, number - 1, number * 2, number / 2, -number};
    const double chosen = choices[rng_.below(choices.size())];
    const bool is_whole = std::abs(chosen) < 0x1p53 && chosen == std::floor(chosen);
    return is_whole ? Json(static_cast<int64_t>(chosen)) : Json(chosen);
  }

  void change_members(Json& value, Json other) {
    if (!value.empty() && rng_.below(3) == 0) {
      value.erase(any_member(value));
      return;
    }
    if (!value.empty() && rng_.below(2) == 0) other = *any_member(value);
    if (value.is_array()) {
      value.push_back(std::move(other));
    } else {
      value[word()] = std::move(other);
    }
  }

  Rng& rng_;
  std::span<const std::string> words_;
  void (*mutate_bytes_)(std::string&);
};

}  // namespace

bool mutate_json(std::string& text, Rng& rng, std::span<const std::string> words,
                 void (*mutate_bytes)(std::string&)) {
  const auto mutate = [&](std::string& part) {
    // The library's own parser: a fault in ours must show in a harness, where its input is kept.
    Json root = Json::parse(part, nullptr, false);
    if (!root.is_structured()) return false;
    JsonMutator(rng, words, mutate_bytes).mutate(root);
    part = dump_json(root);
    return true;
  };
  if (!text.starts_with('{') && !text.starts_with('[')) return false;
  if (mutate(text)) return true;
  std::vector<std::string> lines = split(text, '\n');
  if (!mutate(lines[rng.below(lines.size())])) return false;
  text = join(lines, "\n");
  return true;
}

}  // namespace kvstress::fuzz
