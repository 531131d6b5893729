#include "tokenizer/bpe.h"

#include <algorithm>
#include <queue>
#include <utility>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

uint64_t pack(int high, int low) {
  return static_cast<uint64_t>(high) << 32 | static_cast<uint32_t>(low);
}

}  // namespace

Bpe::Bpe(std::vector<std::string> tokens, BpeOptions options)
    : tokens_(std::move(tokens)), options_(std::move(options)) {
  ids_.reserve(tokens_.size());
  merges_.reserve(tokens_.size());
  for (size_t id = 0; id < tokens_.size(); ++id) {
    if (!tokens_[id].empty()) ids_.emplace(tokens_[id], static_cast<int>(id));
  }
  for (int byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = options_.byte_fallback ? find(fmt::format("<0x{:02X}>", byte)) : kNoId;
  }
  if (options_.unknown_token) unknown_id_ = find(*options_.unknown_token);
}

int Bpe::find(std::string_view token) const {
  const auto found = ids_.find(token);
  return found == ids_.end() ? kNoId : found->second;
}

void Bpe::add_merge(std::string_view left, std::string_view right) {
  const auto id_of = [&](std::string_view token) {
    const int id = find(token);
    if (id != kNoId) return id;
    throw Error("the merge \"{} {}\" needs \"{}\", which the vocabulary lacks", left, right, token);
  };
  const int left_id = id_of(left);
  const int right_id = id_of(right);
  merges_[pack(left_id, right_id)] = {merge_count_++, id_of(std::string(left).append(right))};
}

std::vector<int> Bpe::symbols_of(std::string_view piece) const {
  std::vector<int> symbols;
  bool after_unknown = false;
  while (!piece.empty()) {
    const std::string_view character = piece.substr(0, decode_utf8(piece).bytes);
    piece.remove_prefix(character.size());
    const bool fuses = std::exchange(after_unknown, false) && options_.fuse_unknown;
    if (const int id = find(character); id != kNoId) {
      symbols.push_back(id);
    } else if (std::ranges::all_of(character,
                                   [&](unsigned char byte) { return byte_ids_[byte] != kNoId; })) {
      for (const unsigned char byte : character) symbols.push_back(byte_ids_[byte]);
    } else if (options_.unknown_token) {
      if (unknown_id_ == kNoId) {
        throw Error("the tokenizer's vocabulary has neither \"{}\" nor its unk_token \"{}\"",
                    character, *options_.unknown_token);
      }
      if (!fuses) symbols.push_back(unknown_id_);
      after_unknown = true;
    }
  }
  return symbols;
}

void Bpe::encode(std::string_view piece, std::vector<int>& ids) const {
  if (options_.ignore_merges && find(piece) != kNoId) return ids.push_back(find(piece));

  // A linked list of symbols, and a heap of its pairs: the best rank first, then the leftmost.
  std::vector<int> symbols = symbols_of(piece);
  const int count = static_cast<int>(symbols.size());
  std::vector<int> previous(count);
  std::vector<int> next(count);
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> pairs;
  const auto merge_at = [&](int at) -> const Merge* {
    if (at < 0 || symbols[at] == kNoId || next[at] == count) return nullptr;
    const auto found = merges_.find(pack(symbols[at], symbols[next[at]]));
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto offer = [&](int at) {
    if (const Merge* merge = merge_at(at)) pairs.push(pack(merge->rank, at));
  };
  for (int at = 0; at < count; ++at) {
    previous[at] = at - 1;
    next[at] = at + 1;
    offer(at);
  }
  while (!pairs.empty()) {
    const uint64_t best = pairs.top();
    pairs.pop();
    const int at = static_cast<int>(best & UINT32_MAX);
    const Merge* merge = merge_at(at);
    if (merge == nullptr || pack(merge->rank, at) != best) continue;  // The pair has changed.
    symbols[at] = merge->id;
    symbols[next[at]] = kNoId;
    next[at] = next[next[at]];
    if (next[at] < count) previous[next[at]] = at;
    offer(previous[at]);
    offer(at);
  }
  for (int at = 0; at < count; at = next[at]) ids.push_back(symbols[at]);
}

}  // namespace kvstress
