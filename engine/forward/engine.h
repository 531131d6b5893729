// A model on a back end. It feeds tokens to many sequences at once.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/cache/attention_shape.h"
#include "engine/cache/sequence.h"
#include "engine/model/config.h"
#include "engine/model/weights.h"
#include "kernels/backend.h"
#include "kernels/buffer.h"

namespace kvstress {

// Tokens go through the layers this many at a time, and get logits this many at a time.
constexpr int kBlockTokens = 576;
constexpr int kLogitRows = 96;

struct Feed;

// In the order in which a layer reaches them.
enum class LayerStage {
  kInput,       // What attention projects. A borrowed model may not show it.
  kProjected,   // All query heads, keys and values, as attention reads them.
  kAttended,    // All query heads' outputs, before the output projection.
  kBeforeMlp,   // The residual stream with attention added; in a post-norm block, normed.
  kMlpAdded,    // That, plus the MLP's output.
  kLayerOutput  // The same; in a post-norm block, normed.
};

struct Observation {
  std::span<const Feed> block;
  int layer = 0;
  LayerStage stage = LayerStage::kProjected;
  Rows rows;  // One for each token of the block, on the back end, and valid only during the call.
};

// A look at what passes through the layers. Looking never alters a result.
using PassObserver = std::function<void(const Observation&)>;

struct Feed {
  Sequence* sequence = nullptr;
  std::span<const int> tokens;
  // How many of the last tokens predict their successor. Only those get logits.
  int predictions = 0;
  // The ids whose log-probabilities are wanted: one per prediction, or none.
  std::span<const int> targets;
};

// The feeds' tokens one after another, a row each.
struct PackedFeeds {
  std::vector<int> ids;
  std::vector<int> positions;
  std::vector<int> predicting;  // The rows that get logits.
  int reach = 0;                // The most tokens that one of the sequences has after them.
};
PackedFeeds pack_feeds(std::span<const Feed> feeds);

struct FeedOptions {
  std::span<const int> barred_ids;
  // Called after each block of tokens.
  std::function<void()> on_progress;
  PassObserver observer;
  bool keeps_logits = false;  // A feed that predicts leaves its last as Sequence::next_logits().
};

class Engine;

// All of a model but its attention: our own forward pass, or one borrowed from transformers.
class Model {
 public:
  // Lets the feeds' tokens into a layer's caches. `qkv` and `out` are as in an AttentionJob.
  using Attend = std::function<void(int layer, std::span<const Feed> feeds, Rows qkv, Rows out)>;

  virtual ~Model() = default;

  virtual int64_t weight_bytes() const = 0;
  // For a sequence of that length: see Engine::start().
  virtual AttentionShape shape(int layer, int length) const = 0;
  virtual AttentionWeights attention_weights(int layer) = 0;
  // Throws if the engine does not give the model's own logits.
  virtual void verify(Engine& /*engine*/) {}

  // Feeds up to kBlockTokens tokens in all.
  virtual void run(std::span<const Feed> block, const Attend& attend,
                   const PassObserver& observer) = 0;
  // Of the last block's tokens that predict, from the `first` on.
  virtual void logits(int first, Rows out) = 0;
};

class Engine {
 public:
  Engine(ModelConfig config, const ModelWeights& weights, std::unique_ptr<Backend> backend);
  // The back end must outlive it.
  Engine(ModelConfig config, const ModelWeights& weights, Backend& backend);

  const ModelConfig& config() const { return config_; }
  Backend& backend() { return *backend_; }
  Model& model() { return *model_; }
  int64_t weight_bytes() const { return model_->weight_bytes(); }
  // Spent so far on scoring and evicting in `streaming`.
  double eviction_seconds() const { return eviction_time_.count(); }

  // An empty sequence. It must outlive neither the engine nor the metadata. `length` is the most
  // that it will reach, by which LongRoPE chooses its frequencies. The model is calibrated first if
  // the metadata has a new text for that.
  Sequence start(const CacheSpec& cache_spec = {}, const SampleMetadata* metadata = nullptr,
                 int length = 0);

  // For Sequence::cut. The sequence has gathered what the policy needs.
  SequenceScores score(const Sequence& sequence, const Policy& policy,
                       const FeedOptions& options = {});

  // Each feed's predictions. No sequence may stand twice. Ids outside the vocabulary, and
  // positions past the end of a learned table, throw.
  std::vector<std::vector<Prediction>> feed(std::span<const Feed> feeds,
                                            const FeedOptions& options = {});

  // Feeds the same tokens to each sequence. Every token predicts its target, and has its
  // divergence from the first sequence's prediction.
  std::vector<std::vector<Prediction>> compare(std::span<Sequence* const> sequences,
                                               std::span<const int> tokens,
                                               std::span<const int> targets,
                                               const FeedOptions& options = {});

  // The same for `tokens` as what comes next, so all but the last are fed. Each sequence has kept
  // its logits.
  std::vector<std::vector<Prediction>> follow(std::span<Sequence* const> sequences,
                                              std::span<const int> tokens,
                                              const FeedOptions& options);

  // [token][vocabulary]: all the logits of these tokens, on the host.
  std::vector<float> logits(Sequence& sequence, std::span<const int> tokens);

  // One layer's attention alone, with its evictions, on the projections that an observer was shown
  // for another sequence. The layers must be taken in order, each with the same tokens.
  void attend(int layer, const Feed& feed, Rows qkv, Rows out);

 private:
  void check(const Feed& feed) const;
  void run_model(std::span<const Feed> block, const PassObserver& observer);
  void attend_in_rounds(int layer, std::span<const Feed> block, Rows qkv, Rows out);
  void keep_logits(std::span<const Feed> block, int first, Rows logits);
  std::vector<Prediction> run_block(std::span<const Feed> block, const FeedOptions& options);

  ModelConfig config_;
  std::vector<std::array<float, 2>> cache_scales_;  // See ModelWeights.
  std::unique_ptr<Backend> owned_backend_;
  Backend* backend_;
  std::unique_ptr<Model> model_;
  ModelAccess access_;
  Buffer logits_;
  std::chrono::duration<double> eviction_time_{};
};

}  // namespace kvstress
