#include "tasks/probe_values.h"

#include <fmt/core.h>

#include <array>
#include <cassert>
#include <numeric>

#include "common/lists.h"

namespace kvstress {
namespace {

constexpr std::array kGivenNames = {"Alice", "Bruno", "Carmen", "David", "Emma",   "Farid",
                                    "Grace", "Henry", "Irene",  "James", "Karen",  "Louis",
                                    "Maria", "Nigel", "Olivia", "Peter", "Rachel", "Simon",
                                    "Tanya", "Umar",  "Violet", "Wendy", "Xavier", "Zoe"};
constexpr std::array kFamilyNames = {"Adams",  "Baker",  "Chen",   "Diaz",  "Evans", "Fischer",
                                     "Garcia", "Hughes", "Ito",    "Jones", "Kim",   "Lopez",
                                     "Miller", "Nguyen", "Olsen",  "Patel", "Rossi", "Singh",
                                     "Taylor", "Ueda",   "Vargas", "Weber", "Young", "Zhang"};
static_assert(kGivenNames.size() * kFamilyNames.size() == kMostPeople);

}  // namespace

std::string draw_uuid(Rng& rng) {
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  constexpr std::string_view kVariants = "89ab";
  std::string uuid = "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx";
  for (char& c : uuid) {
    if (c == 'x' || c == 'y') c = rng.pick(c == 'x' ? kHexDigits : kVariants);
  }
  return uuid;
}

std::string draw_number(Rng& rng, int digits) {
  std::string number;
  for (int i = 0; i < digits; ++i)
    number += static_cast<char>(rng.between(i == 0 ? '1' : '0', '9'));
  return number;
}

std::string draw_letters(Rng& rng, int count) {
  std::string letters(count, ' ');
  for (char& letter : letters) letter = static_cast<char>(rng.between('A', 'Z'));
  return letters;
}

ValueKind::ValueKind(Options& options, AnswerForm usual) {
  constexpr std::string_view kHelp = "what is hidden; a UUID is the harder to keep whole";
  const std::string name = usual == AnswerForm::kUuid
                               ? options.choice("value", {"uuid", "number"}, kHelp)
                               : options.choice("value", {"number", "uuid"}, kHelp);
  form_ = name == "uuid" ? AnswerForm::kUuid : AnswerForm::kWholeNumber;
  const std::optional<int> digits =
      options.optional_integer("digits", "5", 4, 64, "the length of a number");
  if (digits && form_ == AnswerForm::kUuid) options.refuse("digits needs value=number");
  digits_ = digits.value_or(5);
}

std::string ValueKind::draw(Rng& rng) const {
  return form_ == AnswerForm::kUuid ? draw_uuid(rng) : draw_number(rng, digits_);
}

std::string ValueKind::draw_another(Rng& rng, std::vector<std::string>& taken) const {
  std::string value = draw(rng);
  while (holds(taken, value)) value = draw(rng);
  return taken.emplace_back(value);
}

std::vector<std::string> draw_people(Rng& rng, int count) {
  assert(count <= kMostPeople);
  std::array<size_t, kMostPeople> order;
  std::iota(order.begin(), order.end(), 0);
  rng.shuffle(order);
  std::vector<std::string> people;
  people.reserve(count);
  for (int i = 0; i < count; ++i) {
    people.push_back(fmt::format("{} {}", kGivenNames[order[i] % kGivenNames.size()],
                                 kFamilyNames[order[i] / kGivenNames.size()]));
  }
  return people;
}

}  // namespace kvstress
