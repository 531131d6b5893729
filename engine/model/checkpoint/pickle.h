// Reads the Python pickles that torch.save writes into plain data. Nothing is imported or called:
// a call is only written down, and a name that tensors do not need is refused.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model/checkpoint/checkpoint.h"

namespace kvstress {

struct PickleValue {
  enum class Kind {
    kNone,
    kInteger,      // Also a bool.
    kOtherNumber,  // A float or a long integer: `text` has its bytes.
    kText,
    kSequence,      // A tuple or a list.
    kDict,          // `items` are keys and values in turn.
    kName,          // `text` is "module.name".
    kCall,          // Of the name `text`, with the arguments `items`.
    kPersistentId,  // A reference to a storage: `items` describe it.
  };

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  std::string text;
  std::vector<const PickleValue*> items;
};

// Values point at each other, perhaps in circles, and live as long as the reader.
class PickleReader {
 public:
  static constexpr uint64_t kMaxBytes = 16 << 20;  // A tensor takes about 150.

  // The pickles lie within `bytes` of the file from `offset` on.
  PickleReader(const WeightsFile& file, uint64_t offset, uint64_t bytes,
               bool (*is_allowed)(std::string_view name));

  // The next whole pickle.
  const PickleValue& next();
  uint64_t bytes_read() const { return position_; }

 private:
  void step(unsigned char opcode);
  std::string_view take(uint64_t count);
  uint64_t take_number(int width) { return little_endian(take(width)); }
  std::string take_line();

  void push(PickleValue value);
  void push_existing(PickleValue* value);
  void push_text(int length_width);
  void push_name(const std::string& module, const std::string& name);
  void push_call();
  PickleValue& top();
  PickleValue& pop();
  PickleValue& expect(PickleValue& value, PickleValue::Kind kind) const;
  std::vector<const PickleValue*> pop_items(size_t count);
  std::vector<const PickleValue*> pop_to_mark();
  void add_to_top(PickleValue::Kind kind, const std::vector<const PickleValue*>& items);
  void remember(uint64_t index);
  void recall(uint64_t index);
  void spend(size_t cost);
  [[noreturn]] void refuse(std::string_view cause) const;

  const WeightsFile& file_;
  bool (*is_allowed_)(std::string_view);
  std::string bytes_;
  size_t position_ = 0;
  size_t spent_ = 0;
  std::deque<PickleValue> values_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::vector<PickleValue*> memo_;
};

}  // namespace kvstress
