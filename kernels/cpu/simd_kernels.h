// The innermost loops, compiled once for each kind of vector instruction. They run on one thread
// and allocate nothing.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/algebra.h"
#include "kernels/backend.h"
#include "kernels/cpu/coded_matrix.h"
#include "kernels/host/host_cache.h"

namespace kvstress {

// The rows that share one pass over weights, keys or values.
constexpr int kRegisterRows = 6;
// Attention works on tiles of this many slots, at fixed places in the cache.
constexpr int kTileSlots = 256;
constexpr int kTilePages = kTileSlots / kPageSlots;
// No target reads or writes more floats at a time. Scratch rows are padded to a multiple of it.
constexpr int kWidestPanel = 64;

// Memory that only grows, so that steady work allocates nothing.
class Scratch {
 public:
  Rows rows(int count, int width) {
    const int stride = round_up(width, kWidestPanel);
    const size_t floats = static_cast<size_t>(count) * stride;
    if (floats > capacity_) {
      capacity_ = floats + floats / 4;
      memory_ = allocate_host_bytes(sizeof(float) * capacity_);
    }
    return {static_cast<float*>(memory_.get()), count, width, stride};
  }

 private:
  std::shared_ptr<void> memory_;
  size_t capacity_ = 0;
};

// Rows of x against one panel of a packed matrix: [inputs][panel_width] weights.
struct PanelProduct {
  Rows x;
  const std::byte* panel = nullptr;
  NumberType type = NumberType::kF32;
  const float* bias = nullptr;
  Rows out;  // At most panel_width wide.
  Store store = Store::kOverwrite;
};

// A tile's keys or its values, as they are stored. kPageSlots divides a head's size, and any block
// within it.
struct PackedHalf {
  const CodedMatrix* shape = nullptr;  // Null in a tile of f32.
  int bytes = 0;                       // Of each page's half.
  const std::byte* pages[kTilePages];
  const std::byte* headers[kTilePages];
  float* scales = nullptr;  // Room for two floats for each block.
};

// Up to kTileSlots slots of one head. Keys are [head_dim][kPageSlots] a page, so that a vector
// spans slots; values are [kPageSlots][head_dim].
struct KeyTile {
  int slots = 0;
  int head_dim = 0;
  const float* keys[kTilePages];
  const float* values[kTilePages];
  const int* positions = nullptr;
  const float* biases = nullptr;  // Added to the slots' logits, if set.
  // The keys that come next, to be fetched while the values are read. Null where there are none.
  const float* next_keys[kTilePages];

  // In place of all those floats. Where no keys come next, the page's own stand in.
  PackedHalf packed_keys;
  PackedHalf packed_values;
  const std::byte* next_packed_keys[kTilePages];

  // The next tile's pages, whole. Null where there are none.
  const std::byte* next_pages[kTilePages];
  int page_bytes = 0;
};

// A softmax over one tile alone. SimdKernels::weigh_tiles then relates the tiles to each other.
struct TileAttention {
  Rows queries;              // Already scaled.
  Rows query_pairs;          // If it has rows: those in bf16, for bf16 products with a bf16 tile.
  const int* positions;      // Of each query.
  const int* visible_slots;  // Of each query, ascending: from here on the head is masked.
  int first_slot;            // The tile's place in the head.
  int window;                // INT_MAX for none.
  float soft_cap;            // 0 for none.
  float pair_scale;          // What query_pairs have still to be multiplied by.
  Rows maxima;               // One column: the highest score.
  Rows sums;                 // One column: the sum of exp(score - highest).
  Rows exponentials;         // exp(score - highest), if it has rows.
  Rows weighted_values;      // Their products with the values, if it has rows.
};

struct LogitSummary {
  float highest = 0;
  float log_total = 0;  // log Σ exp(logit - highest)
  bool finite = true;
};

struct SimdKernels {
  const char* name;
  int lanes;
  int panel_width;
  bool reads_packed;  // Whether attend_tile takes a tile that is still packed.

  void (*multiply_panel)(const PanelProduct& product);
  // Null, or a Bf16Dots::multiply_panel, whose instructions the processor may lack.
  void (*multiply_bf16_pairs)(const PanelProduct& product);
  // From a row's panel_width sums: adds the bias, and stores it.
  void (*finish_product_row)(const float* sums, const PanelProduct& product, float* out);
  void (*narrow_to_bf16)(const float* x, int count, uint16_t* out);

  // Its first rows, to f32. Only a matrix whose blocks run along its rows can leave any out.
  void (*expand)(const CodedMatrix& matrix, int rows, float* out);
  void (*attend_tile)(const KeyTile& tile, const TileAttention& attention);
  // For one query: weights[t] × tile t's exponentials is its attention.
  void (*weigh_tiles)(float* maxima_to_weights, const float* sums, int tiles, float sink_logit);
  // out = Σ weights[i × weight_stride] × rows[i], added up in order.
  void (*weighted_sum)(Rows rows, const float* weights, ptrdiff_t weight_stride, float* out);
  // One token's attention to a tile: the mean over its rows of weights[row] × exponentials[row].
  // It is added to the tally's totals, if any, and written to `shares`, padded to whole vectors.
  void (*tally)(Rows exponentials, Rows weights, const AttentionTally& tally, float* shares);
  // A run of slots that holds every lowest score among the positions `within`. All slots if there
  // is none, or a NaN, or a position before `first_visible`.
  Span (*find_lowest)(const float* scores, std::span<const int> positions, Span within,
                      int first_visible);
  // By slot: each key's length; and its product with `direction`.
  void (*key_norms)(const KeyTile& tile, float* out);
  void (*key_products)(const KeyTile& tile, const float* direction, float* out);
  // out[i] = Σ weights[slot] × component i of that slot's key.
  void (*sum_keys)(const KeyTile& tile, const float* weights, float* out);

  void (*normalize)(const float* x, const Norm& norm, float* out);
  // x = f(x) × gate, or f(x) without one.
  void (*activate)(float* x, const float* gate, int count, Activation activation);
  void (*rotate)(float* heads, int width, int head_dim, const float* cosines, int pairs,
                 float factor);
  LogitSummary (*summarize_logits)(std::span<const float> logits);
  float (*divergence)(std::span<const float> reference, const LogitSummary& of_reference,
                      const float* logits, const LogitSummary& of_logits);

  // One row of Algebra's operations. `y` is as long as `out`, or one number.
  void (*combine_row)(const float* x, Operation operation, std::span<const float> y,
                      std::span<float> out);
  float (*reduce_row)(std::span<const float> x, Reduction reduction);
  void (*softmax_row)(std::span<float> x, const SoftmaxRule& rule, int position);
};

// Those that this processor can run, best first.
std::vector<const SimdKernels*> supported_simd_kernels();

}  // namespace kvstress
