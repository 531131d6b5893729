// Writing vectors in a cache's number type: new ones, and those that come from another type.
#include "kernels/cuda/device/head.cuh"

namespace kvstress::cuda {
namespace {

// One warp's shared memory.
struct Workspace {
  float vector[kMaxHeadDim];
  uint8_t codes[kMaxHeadDim];
};

// A number too large for f16 becomes NaN: a score of -∞ would drop its entry unseen.
__device__ float within_f16(float number) {
  const float rounded = rounded_to(NumberType::kF16, number);
  return fabsf(rounded) <= FLT_MAX ? rounded : NAN;
}

__device__ void store_plain(const HalfView& half, int slot, int size, const float* vector) {
  uint32_t* codes = codes_of(half, slot);
  for (int i = this_lane(); i < padded_dim(size); i += kWarp) {
    const float number = i < size ? vector[i] : 0;
    if (is_fp8(half.floats)) {
      reinterpret_cast<uint8_t*>(codes)[i] = narrow_float(half.floats, number / half.scale);
    } else {
      store_number(codes, wide_type(half.floats), i,
                   half.floats == FloatType::kF16 ? within_f16(number) : number);
    }
  }
}

__device__ void store_header(const DeviceFormat& format, std::byte* header, uint64_t bits) {
  visit_header(format, header, [&](auto* stored) { *stored = bits; });
}

// A lane takes a block, so that its sums go in the host's order, and then a word of the codes.
__device__ __noinline__ void store_coded(HalfView half, int slot, Workspace& work) {
  const DeviceFormat& format = *half.format;
  const int size = format.vectors.size;
  const int block = format.vectors.block;
  __syncwarp();
  for (int first = this_lane() * block; first < size; first += kWarp * block) {
    const int count = min(block, size - first);
    uint64_t header = coding::encode(
        format.vectors, count, [&](int i) { return work.vector[first + i]; },
        [&](int i, uint32_t code) { work.codes[first + i] = code; });
    if (format.type.rule == ScaleRule::kLength) {
      const auto code_of = [&](int i) { return work.codes[first + i]; };
      header = std::bit_cast<uint32_t>(
          coding::reading_grid(format.vectors, header, count, code_of).step);
    }
    store_header(format, header_at(half, slot, first), header);
  }
  __syncwarp();
  const int bits = format.type.bits;
  for (int word = this_lane(); word < half.words; word += kWarp) {
    uint32_t packed = 0;
    for (int i = 32 * word / bits; i < size && i * bits < 32 * (word + 1); ++i) {
      const int shift = i * bits - 32 * word;
      const uint32_t code = work.codes[i];
      packed |= shift >= 0 ? code << shift : code >> -shift;
    }
    codes_of(half, slot)[word] = packed;
  }
}

__device__ void store_codes(const HeadView& head, const HalfView& half, int slot, Workspace& work) {
  if (half.is_coded) return store_coded(half, slot, work);
  store_plain(half, slot, head.head_dim, work.vector);
}

__device__ void store_waiting(const HeadView& head, NumberType type, void* rows, int row,
                              const float* vector) {
  for (int i = this_lane(); i < head.head_dim; i += kWarp)
    store_number(rows, type, int64_t{row} * head.head_dim + i, vector[i]);
}

// From the model's basis to what the type quantises. KIVI has held every entry in f16 before.
__device__ void prepare(const HeadView& head, const HalfView& half, float* vector) {
  if (half.is_rotated) turn_vector(*half.format, Turn::kEntry, vector);
  if (head.kivi_residual == 0) return;
  for (int i = this_lane(); i < head.head_dim; i += kWarp) vector[i] = within_f16(vector[i]);
}

// Grid: jobs, tokens. The first warp takes the key, the second the value, and the third the rest.
__global__ void append_kernel(const AppendJob* jobs) {
  __shared__ Workspace spaces[2];
  const AppendJob& job = jobs[blockIdx.x];
  const HeadView& head = job.head;
  const int token = static_cast<int>(blockIdx.y);
  if (token >= job.keys.count || this_warp() > 2) return;
  const int slot = head.entries - job.keys.count + token;
  const int position = head.tokens_seen - job.keys.count + token;
  if (this_warp() == 2) {
    for (int ballot = this_lane(); ballot < head.ballots; ballot += kWarp)
      head.votes[vote_index(head, slot, ballot)] = 0;
    if (this_lane() != 0) return;
    head.positions[slot] = position;
    if (head.attention_sums != nullptr) head.attention_sums[slot] = 0;
    return;
  }

  const bool is_key = this_warp() == 0;
  const HalfView half = is_key ? head.keys : head.values;
  Workspace& work = spaces[this_warp()];
  const int residual = head.kivi_residual;
  const int row = residual > 0 ? slot % residual : position - half.first_waiting;
  if (residual > 0 && !is_key && slot >= residual) {
    // KIVI's oldest waiting value makes room. Its tokens come one at a time.
    for (int i = this_lane(); i < head.head_dim; i += kWarp)
      work.vector[i] = load_number(half.waiting, half.waiting_type, row * head.head_dim + i);
    store_coded(half, slot - residual, work);
  }
  const float* given = is_key ? job.keys[token] : job.values[token];
  for (int i = this_lane(); i < head.head_dim; i += kWarp) work.vector[i] = given[i];
  prepare(head, half, work.vector);
  if (half.waiting == nullptr) return store_codes(head, half, slot, work);
  store_waiting(head, half.waiting_type, half.waiting, row, work.vector);
}

// Grid: sets of slots, jobs, then the keys and the values. A warp takes a vector.
__global__ void recode_kernel(const CopyJob* jobs, Recoding recoding) {
  __shared__ Workspace spaces[kWarps];
  const CopyJob& job = jobs[blockIdx.y];
  const int slot = this_row() * kWarps + this_warp();
  if (slot >= job.to.entries) return;
  const bool is_key = blockIdx.z == 0;
  const HalfView from = is_key ? job.from.keys : job.from.values;
  const HalfView to = is_key ? job.to.keys : job.to.values;
  Workspace& work = spaces[this_warp()];
  for (int i = this_lane(); i < job.to.head_dim; i += kWarp)
    work.vector[i] = stored_number(job.from, from, slot, i);
  if (recoding == Recoding::kOtherType) {
    if (from.is_rotated) turn_vector(*from.format, Turn::kBack, work.vector);
    prepare(job.to, to, work.vector);
  }
  if (const int residual = job.to.kivi_residual; residual > 0 && slot >= to.first_waiting) {
    store_waiting(job.to, to.waiting_type, to.waiting, slot % residual, work.vector);
  } else if (to.by_channel) {
    store_waiting(job.to, to.waiting_type, job.gathered_keys, slot, work.vector);
  } else {
    store_codes(job.to, to, slot, work);
  }
}

// Grid: blocks of slots, jobs. A thread takes the channels whose codes share a word.
__global__ void channel_kernel(const ChannelJob* jobs) {
  const ChannelJob& job = jobs[blockIdx.y];
  const HalfView keys = job.keys;
  const DeviceFormat& format = *keys.format;
  const int size = format.vectors.size;
  const int first_row = this_row() * format.vectors.block;
  if (first_row >= job.count) return;
  const int first_slot = job.first_slot + first_row;
  const int in_word = 32 / format.type.bits;
  for (int word = this_thread(); word < keys.words; word += kThreads) {
    for (int place = 0; place < in_word && word * in_word + place < size; ++place) {
      const int channel = word * in_word + place;
      const uint64_t header = coding::encode(
          format.vectors, format.vectors.block,
          [&](int i) {
            return load_number(job.rows, keys.waiting_type,
                               int64_t{first_row + i} * size + channel);
          },
          [&](int i, uint32_t code) {
            uint32_t& packed = codes_of(keys, first_slot + i)[word];
            packed = (place == 0 ? 0 : packed) | code << place * format.type.bits;
          });
      store_header(format, header_at(keys, first_slot, channel), header);
    }
  }
}

// Grid: sets of vectors, jobs. A warp takes a vector.
__global__ void turn_kernel(const TurnJob* jobs, Turn turn) {
  __shared__ float vectors[kWarps][kMaxHeadDim];
  const TurnJob job = jobs[blockIdx.y];
  const int size = job.format->vectors.size;
  const int in_row = job.from.width / size;
  const int index = this_row() * kWarps + this_warp();
  if (index >= job.from.count * in_row) return;
  float* vector = vectors[this_warp()];
  const int column = index % in_row * size;
  for (int i = this_lane(); i < size; i += kWarp) vector[i] = job.from[index / in_row][column + i];
  turn_vector(*job.format, turn, vector);
  for (int i = this_lane(); i < size; i += kWarp) job.to[index / in_row][column + i] = vector[i];
}

}  // namespace

void append_entries(cudaStream_t stream, const AppendJob* jobs, int count, int most_tokens) {
  launch(stream, dim3(count, most_tokens), append_kernel, jobs);
}

void recode_entries(cudaStream_t stream, const CopyJob* jobs, int count, int most_entries,
                    Recoding recoding) {
  launch(stream, dim3(ceil_div(most_entries, kWarps), count, 2), recode_kernel, jobs, recoding);
}

void quantise_channels(cudaStream_t stream, const ChannelJob* jobs, int count, int most_blocks) {
  launch(stream, dim3(most_blocks, count), channel_kernel, jobs);
}

void turn_rows(cudaStream_t stream, const TurnJob* jobs, int count, int most_vectors, Turn turn) {
  launch(stream, dim3(ceil_div(most_vectors, kWarps), count), turn_kernel, jobs, turn);
}

}  // namespace kvstress::cuda
