// Everything around the matrix products: conversions, norms, activations and rotation.
#include <algorithm>
#include <cstring>

#include "kernels/cuda/device/head.cuh"

namespace kvstress::cuda {
namespace {

// A kernel's arguments may take 4 KiB in all, and 32 KiB with any driver that has CUDA 13.
constexpr int kSmallPacket = 3968;
constexpr int kLargePacket = CUDART_VERSION >= 13000 ? 32000 : kSmallPacket;

constexpr int kBlockBytes = 8 * kThreads;

template <int kBytes>
struct Packet {
  unsigned char bytes[kBytes];
};

// `count` bytes, from byte `first` of the rows on.
template <int kBytes>
__global__ void store_packet(const __grid_constant__ Packet<kBytes> packet, size_t first, int count,
                             ByteRows to) {
  for (int i = this_thread(); i < kBlockBytes; i += kThreads) {
    const int place = this_row() * kBlockBytes + i;
    if (place >= count) return;
    const size_t index = first + place;
    static_cast<unsigned char*>(to.data)[index / to.row_bytes * to.pitch + index % to.row_bytes] =
        packet.bytes[place];
  }
}

template <int kBytes>
void store_in_packets(cudaStream_t stream, const void* host, size_t bytes, ByteRows to) {
  Packet<kBytes> packet{};
  for (size_t first = 0; first < bytes; first += sizeof packet) {
    const int count = static_cast<int>(std::min(sizeof packet, bytes - first));
    std::memcpy(packet.bytes, static_cast<const unsigned char*>(host) + first, count);
    launch(stream, dim3(ceil_div(count, kBlockBytes)), store_packet<kBytes>, packet, first, count,
           to);
  }
}

__global__ void narrow_kernel(Rows from, TypedRows to) {
  if (this_column() >= from.width) return;
  store_number(to.data, to.type, int64_t{this_row()} * to.width + this_column(),
               from[this_row()][this_column()]);
}

__global__ void gather_kernel(TypedRows from, const int* rows, Rows to, Store store) {
  if (this_column() >= to.width) return;
  const int64_t row = rows != nullptr ? rows[this_row()] : this_row();
  const float value = load_number(from.data, from.type, row * from.width + this_column());
  float& out = to[this_row()][this_column()];
  out = store == Store::kAdd ? out + value : value;
}

__global__ void bias_kernel(const float* bias, Rows out, Store store) {
  if (this_column() >= out.width) return;
  float& element = out[this_row()][this_column()];
  element = store == Store::kAdd ? element + bias[this_column()] : bias[this_column()];
}

// A block takes one run of `size` columns. Each thread writes only what it alone reads, so `out`
// may be `x`.
__global__ void norm_kernel(Rows x, NormKind kind, float epsilon, const float* scale,
                            const float* bias, int size, Rows out) {
  const int first = static_cast<int>(blockIdx.y) * size;
  const float* in = x[this_row()] + first;
  float mean = 0;
  if (kind == NormKind::kLayer) {
    for (int i = this_thread(); i < size; i += kThreads) mean += in[i];
    mean = reduce_block(mean, Sum()) / static_cast<float>(size);
  }
  float squares = 0;
  for (int i = this_thread(); i < size; i += kThreads) squares += (in[i] - mean) * (in[i] - mean);
  const float spread = sqrtf(reduce_block(squares, Sum()) / static_cast<float>(size) + epsilon);
  for (int i = this_thread(); i < size; i += kThreads) {
    out[this_row()][first + i] =
        (in[i] - mean) / spread * scale[i] + (bias != nullptr ? bias[i] : 0);
  }
}

__device__ float apply(Activation activation, float x) {
  if (activation == Activation::kSilu) return x / (1 + expf(-x));
  if (activation == Activation::kRelu) return x < 0 ? 0 : x;
  if (activation == Activation::kGeluErf) return x * erfcf(-x * 0.70710678F) / 2;
  return x / (1 + expf(-1.5957691216F * (x + 0.044715F * x * x * x)));
}

__global__ void activation_kernel(Rows x, int size, Activation activation, bool gated) {
  if (this_column() >= size) return;
  float* element = x[this_row()] + this_column();
  *element = apply(activation, *element) * (gated ? element[size] : 1);
}

// A thread takes one pair of one head.
__global__ void rotation_kernel(Rows heads, int head_dim, RotaryRows rotary, const int* positions,
                                float factor) {
  const int head = this_column() / rotary.pairs;
  const int pair = this_column() % rotary.pairs;
  if (head * head_dim >= heads.width) return;
  float* components = heads[this_row()] + head * head_dim;
  const auto read = [&](int i) { return components[i]; };
  const float x = shifted(rotary, positions[this_row()], pair, read);
  const float y = shifted(rotary, positions[this_row()], pair + rotary.pairs, read);
  components[pair] = x * factor;
  components[pair + rotary.pairs] = y * factor;
}

}  // namespace

void store_bytes(cudaStream_t stream, const void* host, size_t bytes, ByteRows to) {
  if (bytes <= kSmallPacket) return store_in_packets<kSmallPacket>(stream, host, bytes, to);
  store_in_packets<kLargePacket>(stream, host, bytes, to);
}

void narrow_rows(cudaStream_t stream, Rows from, TypedRows to) {
  launch(stream, grid_over(from.count, from.width), narrow_kernel, from, to);
}

void gather_rows(cudaStream_t stream, TypedRows from, const int* rows, Rows to, Store store) {
  launch(stream, grid_over(to.count, to.width), gather_kernel, from, rows, to, store);
}

void add_bias(cudaStream_t stream, const float* bias, Rows out, Store store) {
  launch(stream, grid_over(out.count, out.width), bias_kernel, bias, out, store);
}

void normalize_rows(cudaStream_t stream, Rows x, const Norm& norm, Rows out) {
  launch(stream, dim3(x.count, x.width / norm.scale.width), norm_kernel, x, norm.kind, norm.epsilon,
         norm.scale.data, norm.bias.data, norm.scale.width, out);
}

void activate_rows(cudaStream_t stream, Rows x, Activation activation, bool gated) {
  const int size = gated ? x.width / 2 : x.width;
  launch(stream, grid_over(x.count, size), activation_kernel, x, size, activation, gated);
}

void rotate_rows(cudaStream_t stream, Rows heads, int head_dim, RotaryRows rotary,
                 const int* positions, float factor) {
  launch(stream, grid_over(heads.count, heads.width / head_dim * rotary.pairs), rotation_kernel,
         heads, head_dim, rotary, positions, factor);
}

}  // namespace kvstress::cuda
