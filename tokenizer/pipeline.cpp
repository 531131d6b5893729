#include "tokenizer/pipeline.h"

#include <utility>

#include "common/text.h"

namespace kvstress {
namespace {

constexpr size_t kMaxCachedPieces = 1 << 16;
constexpr size_t kMaxCachedPieceBytes = 256;

Place place_of(const AddedTokenMatcher::Segment& segment, Place whole) {
  return segment.begin == 0 ? whole : Place::kInside;
}

}  // namespace

Encoder::Encoder(Pipeline pipeline)
    : pipeline_(std::move(pipeline)), special_(pipeline_.tokens.size()) {
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  for (AddedToken token : pipeline_.added_tokens) {
    if (token.special) special_[token.id] = true;
    if (token.normalized) {
      token.content = normalize(TracedText(token.content), Place::kInputStart).bytes();
    }
    (token.normalized ? normalized : raw).push_back(std::move(token));
  }
  raw_tokens_ = AddedTokenMatcher(std::move(raw));
  normalized_tokens_ = AddedTokenMatcher(std::move(normalized));
}

bool Encoder::is_special(int id) const {
  return id >= 0 && static_cast<size_t>(id) < special_.size() && special_[id];
}

TracedText Encoder::normalize(TracedText text, Place place) const {
  const size_t given_bytes = text.size();
  for (const Normalizer& normalizer : pipeline_.normalizers) {
    text = normalizer(text, place);
    check_growth(given_bytes, text.size());
  }
  return text;
}

std::vector<int> Encoder::encode(const TracedText& text, Place place) const {
  Progress progress{text.size(), std::vector<size_t>(pipeline_.pre_tokenizers.size() + 1)};
  std::vector<int>& ids = progress.ids;
  for (const auto& outer : raw_tokens_.split(text)) {
    if (outer.token != nullptr) {
      ids.push_back(outer.token->id);
      continue;
    }
    const TracedText normal = normalize(text.slice(outer.begin, outer.end), place_of(outer, place));
    for (const auto& inner : normalized_tokens_.split(normal)) {
      if (inner.token != nullptr) {
        ids.push_back(inner.token->id);
        continue;
      }
      encode_plain(std::string_view(normal.bytes()).substr(inner.begin, inner.end - inner.begin),
                   place_of(inner, place_of(outer, place)), 0, progress);
    }
  }
  return std::move(ids);
}

void Encoder::encode_plain(std::string_view text, Place place, size_t step,
                           Progress& progress) const {
  check_growth(progress.input_bytes, progress.bytes_by_step[step] += text.size());
  if (step == pipeline_.pre_tokenizers.size()) return encode_cached(text, progress.ids);
  const auto next = [&](std::string_view piece, Place at) {
    encode_plain(piece, at, step + 1, progress);
  };
  // A std::function holds a reference without allocating.
  pipeline_.pre_tokenizers[step](text, place, std::cref(next));
}

void Encoder::encode_cached(std::string_view piece, std::vector<int>& ids) const {
  if (piece.size() > kMaxCachedPieceBytes) return encode_as_data(piece, ids);
  std::string key(piece);
  const std::lock_guard lock(cache_mutex_);
  auto entry = cache_.find(key);
  if (entry == cache_.end()) {
    if (cache_.size() == kMaxCachedPieces) cache_.clear();
    std::vector<int> found;
    encode_as_data(piece, found);
    entry = cache_.emplace(std::move(key), std::move(found)).first;
  }
  ids.insert(ids.end(), entry->second.begin(), entry->second.end());
}

// Some models can reach a special token on their own, by a merge or as a user-defined symbol. It is
// then spelt out, character by character. The unknown token stands for other text, and stays.
void Encoder::encode_as_data(std::string_view piece, std::vector<int>& ids) const {
  std::vector<int> found;
  pipeline_.encode_piece(piece, found);
  std::unordered_map<int, bool> is_in_piece;
  for (const int id : found) {
    std::string_view token = pipeline_.tokens[id];
    if (special_[id] && !is_in_piece.contains(id)) {
      is_in_piece[id] = token != pipeline_.unknown_token && find_text(piece, token) != piece.npos;
    }
    if (!special_[id] || !is_in_piece[id]) {
      ids.push_back(id);
      continue;
    }
    while (!token.empty()) {
      const size_t bytes = decode_utf8(token).bytes;
      pipeline_.encode_piece(token.substr(0, bytes), ids);
      token.remove_prefix(bytes);
    }
  }
}

}  // namespace kvstress
