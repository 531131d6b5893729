#include "engine/model/checkpoint/pickle.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

using Kind = PickleValue::Kind;

// Values and references together. A tensor takes about 60, so this allows 60,000 in one file.
constexpr size_t kMaxObjects = 4'000'000;
constexpr size_t kMaxNameBytes = 200;

// Named as in Python's pickletools. Protocol 2 is torch's default; the last four are protocol 4.
enum Opcode : unsigned char {
  kProto = 0x80,
  kStop = '.',
  kMark = '(',
  kGlobal = 'c',
  kReduce = 'R',
  kBuild = 'b',
  kBinPersId = 'Q',
  kNone = 'N',
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kLong1 = 0x8A,
  kBinFloat = 'G',
  kBinUnicode = 'X',
  kBinString = 'T',
  kShortBinString = 'U',
  kEmptyTuple = ')',
  kTuple = 't',
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kEmptyList = ']',
  kAppend = 'a',
  kAppends = 'e',
  kEmptyDict = '}',
  kSetItem = 's',
  kSetItems = 'u',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kShortBinUnicode = 0x8C,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

PickleValue integer(int64_t value) { return {.kind = Kind::kInteger, .integer = value}; }

PickleValue signed_integer(std::string_view bytes) {
  if (bytes.empty()) return integer(0);
  if (bytes.size() > 8) return {.kind = Kind::kOtherNumber, .text = std::string(bytes)};
  const size_t unused_bits = 64 - 8 * bytes.size();
  return integer(static_cast<int64_t>(little_endian(bytes) << unused_bits) >> unused_bits);
}

PickleValue sequence(std::vector<const PickleValue*> items) {
  return {.kind = Kind::kSequence, .items = std::move(items)};
}

}  // namespace

PickleReader::PickleReader(const WeightsFile& file, uint64_t offset, uint64_t bytes,
                           bool (*is_allowed)(std::string_view))
    : file_(file), is_allowed_(is_allowed), bytes_(file.read(offset, std::min(bytes, kMaxBytes))) {}

const PickleValue& PickleReader::next() {
  stack_.clear();
  marks_.clear();
  memo_.clear();
  for (uint64_t opcode = take_number(1); opcode != kStop; opcode = take_number(1)) step(opcode);
  return top();
}

void PickleReader::step(unsigned char opcode) {
  // clang-format off
  switch (opcode) {
    case kProto: take(1); return;
    case kFrame: take(8); return;
    case kMark: spend(1); return marks_.push_back(stack_.size());

    case kNone: return push({});
    case kNewTrue: return push(integer(1));
    case kNewFalse: return push(integer(0));
    case kBinInt: return push(signed_integer(take(4)));
    case kBinInt1: return push(integer(static_cast<int64_t>(take_number(1))));
    case kBinInt2: return push(integer(static_cast<int64_t>(take_number(2))));
    case kLong1: return push(signed_integer(take(take_number(1))));
    case kBinFloat: return push({.kind = Kind::kOtherNumber, .text = std::string(take(8))});
    case kBinUnicode: case kBinString: return push_text(4);
    case kShortBinUnicode: case kShortBinString: return push_text(1);

    case kEmptyTuple: case kEmptyList: return push(sequence({}));
    case kTuple1: case kTuple2: case kTuple3: return push(sequence(pop_items(opcode - kTuple1 + 1)));
    case kTuple: return push(sequence(pop_to_mark()));
    case kAppend: return add_to_top(Kind::kSequence, pop_items(1));
    case kAppends: return add_to_top(Kind::kSequence, pop_to_mark());
    case kEmptyDict: return push({.kind = Kind::kDict});
    case kSetItem: return add_to_top(Kind::kDict, pop_items(2));
    case kSetItems: return add_to_top(Kind::kDict, pop_to_mark());

    case kBinPut: return remember(take_number(1));
    case kLongBinPut: return remember(take_number(4));
    case kMemoize: return remember(memo_.size());
    case kBinGet: return recall(take_number(1));
    case kLongBinGet: return recall(take_number(4));

    case kReduce: return push_call();
    case kBuild: pop(); return;  // It only attaches a state dict's _metadata.
    // clang-format on
    case kBinPersId:
      return push({.kind = Kind::kPersistentId, .items = expect(pop(), Kind::kSequence).items});
    case kGlobal: {
      const std::string module = take_line();
      return push_name(module, take_line());
    }
    case kStackGlobal: {
      const std::string& name = expect(pop(), Kind::kText).text;
      return push_name(expect(pop(), Kind::kText).text, name);
    }
    default:
      throw Error(
          "{} uses the pickle opcode {:#04x}, which tensors do not need. It is damaged, or holds "
          "more than weights: save the model as safetensors.",
          file_.path().string(), opcode);
  }
}

std::string_view PickleReader::take(uint64_t count) {
  if (count > bytes_.size() - position_) {
    refuse(bytes_.size() == kMaxBytes ? "is above the limit of 16 MiB" : "is cut off");
  }
  position_ += count;
  return std::string_view(bytes_).substr(position_ - count, count);
}

std::string PickleReader::take_line() {
  std::string line(take(bytes_.find('\n', position_) - position_));
  take(1);
  return line;
}

void PickleReader::push(PickleValue value) {
  spend(1 + value.items.size());
  push_existing(&values_.emplace_back(std::move(value)));
}

void PickleReader::push_existing(PickleValue* value) {
  spend(1);
  stack_.push_back(value);
}

void PickleReader::push_text(int length_width) {
  push({.kind = Kind::kText, .text = std::string(take(take_number(length_width)))});
}

void PickleReader::push_name(const std::string& module, const std::string& name) {
  const std::string full = module + "." + name;
  if (!is_allowed_(full)) {
    throw Error(
        "{} refers to the Python object {}. Only plain tensors are read, and nothing is run: save "
        "the model as safetensors.",
        file_.path().string(), replace_invalid_utf8(full.substr(0, kMaxNameBytes)));
  }
  push({.kind = Kind::kName, .text = full});
}

void PickleReader::push_call() {
  const PickleValue& arguments = expect(pop(), Kind::kSequence);
  const std::string& name = expect(pop(), Kind::kName).text;
  if (name != "collections.OrderedDict") {
    return push({.kind = Kind::kCall, .text = name, .items = arguments.items});
  }
  // Python 3 adds the members afterwards. Python 2 passed them as a list of pairs.
  push({.kind = Kind::kDict});
  if (arguments.items.empty()) return;
  for (const PickleValue* pair : arguments.items[0]->items) {
    if (pair->items.size() != 2) refuse("has a key without a value");
    add_to_top(Kind::kDict, pair->items);
  }
}

PickleValue& PickleReader::top() {
  if (stack_.size() <= (marks_.empty() ? 0 : marks_.back())) refuse("lacks a value");
  return *stack_.back();
}

PickleValue& PickleReader::pop() {
  PickleValue& value = top();
  stack_.pop_back();
  return value;
}

PickleValue& PickleReader::expect(PickleValue& value, Kind kind) const {
  if (value.kind != kind) refuse("has a value of the wrong kind");
  return value;
}

std::vector<const PickleValue*> PickleReader::pop_items(size_t count) {
  std::vector<const PickleValue*> items(count);
  while (count > 0) items[--count] = &pop();
  return items;
}

std::vector<const PickleValue*> PickleReader::pop_to_mark() {
  if (marks_.empty()) refuse("lacks a mark");
  std::vector<const PickleValue*> items = pop_items(stack_.size() - marks_.back());
  marks_.pop_back();
  return items;
}

void PickleReader::add_to_top(Kind kind, const std::vector<const PickleValue*>& items) {
  if (kind == Kind::kDict && items.size() % 2 != 0) refuse("has a key without a value");
  spend(items.size());
  std::vector<const PickleValue*>& members = expect(top(), kind).items;
  members.insert(members.end(), items.begin(), items.end());
}

void PickleReader::remember(uint64_t index) {
  if (index >= memo_.size()) {
    spend(index + 1 - memo_.size());
    memo_.resize(index + 1);
  }
  memo_[index] = &top();
}

void PickleReader::recall(uint64_t index) {
  if (index >= memo_.size() || memo_[index] == nullptr) refuse("refers to a value that it lacks");
  push_existing(memo_[index]);
}

void PickleReader::spend(size_t cost) {
  spent_ += cost;
  if (spent_ > kMaxObjects) refuse(fmt::format("has more than {} objects", kMaxObjects));
}

void PickleReader::refuse(std::string_view cause) const {
  file_.refuse_as_damaged(fmt::format("at byte {} its pickle {}", position_, cause));
}

}  // namespace kvstress
