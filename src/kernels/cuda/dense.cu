// Many training steps of a dense network in one launch.
//
// A step of a small network is a few microseconds of arithmetic, which is less than it costs to
// launch its kernels. So this kernel stays on the GPU, and its blocks meet at a barrier between the
// matrix products. A network of L layers takes 2L such phases a step.
//
// Every matrix is padded with zeros to whole tiles, so no load checks a bound. A layer's bias is the
// column after its last weight, and the input has a 1 there. What one block writes another reads, so
// loads pass by the blocks' own caches (`__ldcg`).

constexpr int WARPS = 16;
constexpr int THREADS = 32 * WARPS;
// A warp computes a tile of this size, and takes so many terms of its sums at a time.
constexpr int TILE_ROWS = 16;
constexpr int TILE_COLUMNS = 32;
constexpr int DEPTH = 16;
// A load takes far longer than its arithmetic, so a warp asks for so many sets of terms at once.
constexpr int IN_FLIGHT = 2;
// Threads finish a tile four values at a time.
constexpr int QUADS_IN_ROW = TILE_COLUMNS / 4;
constexpr int QUADS_IN_TILE = TILE_ROWS * QUADS_IN_ROW;

enum Activation { LINEAR, SIGMOID, TANH, RELU, LEAKY_RELU, ELU, SILU, GELU, SINUSOID, QUADRATIC };
enum Criterion { SQUARED, CROSS_ENTROPY, CORRENTROPY };

struct Layer {
  // `[output_stride, input_stride]`: the weights and their two moments.
  float *weight, *first, *second;
  // `[padded batch, output_stride]`: the activation, its slope, and the loss's gradient before it.
  float *value, *slope, *delta;
  int input_stride, output_stride, outputs, activation;
  // What follows the last output: 1 if the next layer has a bias, and otherwise 0.
  float bias_input;
  int unused;
};

struct Network {
  Layer layers[16];
  // `[steps, padded batch, input_stride]`.
  const float *inputs, *targets;
  // The clamp on the output, or null.
  const float *low, *high;
  // One for each step.
  const UpdateRule* updates;
  // Each block adds its share of the loss to its own place, so that the sum has one order.
  double* losses;
  // Counts the arrivals at barriers, from zero.
  unsigned* arrivals;
  long long step_stride;
  int depth, steps, batch_size, criterion;
  // Of correntropy: twice the squared bandwidth.
  float ceiling;
  int unused;
};

// The value and the slope.
__device__ float2 activate(int activation, float x) {
  switch (activation) {
    case SIGMOID: {
      const float y = 1.0f / (1.0f + expf(-x));
      return {y, y * (1.0f - y)};
    }
    case TANH: {
      const float y = tanhf(x);
      return {y, 1.0f - y * y};
    }
    case RELU:
      return {x < 0.0f ? 0.0f : x, x > 0.0f ? 1.0f : 0.0f};
    case LEAKY_RELU:
      return x > 0.0f ? float2{x, 1.0f} : float2{0.01f * x, 0.01f};
    case ELU:
      return x > 0.0f ? float2{x, 1.0f} : float2{expm1f(x), expf(x)};
    case SILU: {
      const float gate = 1.0f / (1.0f + expf(-x));
      return {x * gate, fmaf(x * gate, 1.0f - gate, gate)};
    }
    case GELU: {
      const float gate = normcdff(x);
      return {x * gate, fmaf(x, 0.3989423f * expf(-0.5f * x * x), gate)};
    }
    case SINUSOID: {
      const float half_turns = 0.31830989f * x;
      return {sinpif(half_turns), cospif(half_turns)};
    }
    case QUADRATIC:
      return {x * x, x + x};
    default:
      return {x, 1.0f};
  }
}

// One cell's loss, and its slope in `output`. A missing target costs nothing.
__device__ float2 cell_loss(const Network& network, float output, float target) {
  if (isnan(target)) return {0.0f, 0.0f};
  const float residual = output - target;
  if (network.criterion == CROSS_ENTROPY) {
    const float tail = expf(-fabsf(output));
    return {fmaxf(output, 0.0f) - output * target + log1pf(tail),
            (output > 0.0f ? 1.0f : tail) / (1.0f + tail) - target};
  }
  if (network.criterion == CORRENTROPY) {
    const float fall = expm1f(-residual * residual / network.ceiling);
    return {-network.ceiling * fall, 2.0f * residual * (fall + 1.0f)};
  }
  return {residual * residual, 2.0f * residual};
}

struct alignas(16) Quad {
  float at[4];
};

__device__ __forceinline__ Quad load_quad(const float* cells) {
  const float4 quad = __ldcg(reinterpret_cast<const float4*>(cells));
  return {{quad.x, quad.y, quad.z, quad.w}};
}

__device__ __forceinline__ void store_quad(float* cells, const Quad& quad) {
  *reinterpret_cast<Quad*>(cells) = quad;
}

// The tensor cores multiply numbers of 11 bits. A float is the sum of two of them, nearly to its last
// bit, so three products give a float's precision. A number rounded to bf16 needs only one.
struct Operand {
  unsigned high, low;

  __device__ __forceinline__ explicit Operand(float x) {
#if BF16
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(high) : "f"(x), "f"(0.0f));
    low = 0;
#else
    high = (__float_as_uint(x) + 0x1000u) & 0xFFFFE000u;
    low = __float_as_uint(x - __uint_as_float(high));
#endif
  }
};

// `sums += a b` for a warp's 16 x 8 matrix `a` and 8 x 8 matrix `b`.
__device__ __forceinline__ void multiply(float (&sums)[4], unsigned a0, unsigned a1, unsigned a2,
                                         unsigned a3, unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// `C[m, n] = Σ_k A(m, k) B(n, k)`. Each operand is stored with `k` along its rows or down its columns.
struct Product {
  const float *a, *b;
  int a_stride, b_stride;
  // Multiples of the tile's sides, and of DEPTH.
  int rows, columns, terms;
};

// A thread's share of DEPTH terms: four terms of two rows of A, and of four rows of B.
struct Fragment {
  float a[2][4], b[4][4];
};

// The order of a tile's rows, columns and terms is free, and this one lets each load take a vector.
// Thread `4 * group + member` has the rows `2 * group + i`, the columns `4 * group + j`, and the
// terms `4 * member + k`.
template <bool A_ALONG_ROWS, bool B_ALONG_ROWS>
__device__ __forceinline__ Fragment load_fragment(const Product& product, int row, int column,
                                                  int term) {
  Fragment fragment;
#pragma unroll
  for (int outer = 0; outer < 4; outer++) {
    if (!A_ALONG_ROWS) {
      const float* cells = product.a + (term + outer) * product.a_stride + row;
      const float2 pair = __ldcg(reinterpret_cast<const float2*>(cells));
      fragment.a[0][outer] = pair.x;
      fragment.a[1][outer] = pair.y;
    } else if (outer < 2) {
      const Quad quad = load_quad(product.a + (row + outer) * product.a_stride + term);
#pragma unroll
      for (int k = 0; k < 4; k++) fragment.a[outer][k] = quad.at[k];
    }
    const Quad quad = load_quad(B_ALONG_ROWS ? product.b + (column + outer) * product.b_stride + term
                                             : product.b + (term + outer) * product.b_stride + column);
#pragma unroll
    for (int inner = 0; inner < 4; inner++) {
      (B_ALONG_ROWS ? fragment.b[outer][inner] : fragment.b[inner][outer]) = quad.at[inner];
    }
  }
  return fragment;
}

__device__ __forceinline__ void accumulate(float (&sums)[4][4], const Fragment& fragment) {
#pragma unroll
  for (int k = 0; k < 4; k += 2) {
    const Operand a0(fragment.a[0][k]), a1(fragment.a[1][k]);
    const Operand a2(fragment.a[0][k + 1]), a3(fragment.a[1][k + 1]);
#pragma unroll
    for (int j = 0; j < 4; j++) {
      const Operand b0(fragment.b[j][k]), b1(fragment.b[j][k + 1]);
#if !BF16
      multiply(sums[j], a0.low, a1.low, a2.low, a3.low, b0.high, b1.high);
      multiply(sums[j], a0.high, a1.high, a2.high, a3.high, b0.low, b1.low);
#endif
      multiply(sums[j], a0.high, a1.high, a2.high, a3.high, b0.high, b1.high);
    }
  }
}

// Each warp's partial sums of its tile.
__shared__ Quad partial_sums[WARPS][QUADS_IN_TILE];

// Computes `product` on all the blocks, and hands each four values of it to `finisher.finish`.
// `finisher.fetch` loads what that needs, early enough for its wait to be hidden.
//
// The work starts at `first_block`, so that two small products run side by side. Gives the block
// after its last.
template <bool A_ALONG_ROWS, bool B_ALONG_ROWS, class Finisher>
__device__ __forceinline__ int compute(const Product& product, Finisher& finisher, int first_block) {
  const int tiles_across = product.columns / TILE_COLUMNS;
  const int tiles = product.rows / TILE_ROWS * tiles_across;
  // Where the tiles are few, 2^split warps share the terms of each.
  int split = 0;
  while ((2 << split) <= WARPS && (tiles << (split + 1)) <= WARPS * gridDim.x &&
         (DEPTH << split) < product.terms) {
    split++;
  }
  // Few tiles are also spread over many blocks, each of which then leaves some warps idle.
  const int tiles_in_round = min(WARPS >> split, (tiles + gridDim.x - 1) / gridDim.x);
  const int rounds = (tiles + tiles_in_round - 1) / tiles_in_round;

  const int warp = threadIdx.x / 32;
  const int group = threadIdx.x % 32 / 4;
  const int member = threadIdx.x % 4;
  const int own_block = (blockIdx.x + gridDim.x - first_block) % gridDim.x;
  for (int round = own_block; round < rounds; round += gridDim.x) {
    const int first_tile = round * tiles_in_round;
    const int tile_count = min(tiles_in_round, tiles - first_tile);
    const int quads = tile_count * QUADS_IN_TILE;
    // The row and the column at which a quad of this round starts.
    const auto place = [&](int quad) {
      const int tile = first_tile + quad / QUADS_IN_TILE;
      return int2{tile / tiles_across * TILE_ROWS + quad % QUADS_IN_TILE / QUADS_IN_ROW,
                  tile % tiles_across * TILE_COLUMNS + quad % QUADS_IN_ROW * 4};
    };
    typename Finisher::Fetched fetched;
    if (threadIdx.x < quads) fetched = finisher.fetch(place(threadIdx.x));

    if ((warp >> split) < tile_count) {
      const int2 corner = place((warp >> split) * QUADS_IN_TILE);
      const int row = corner.x + 2 * group;
      const int column = corner.y + 4 * group;
      const int stride = DEPTH << split;
      float sums[4][4] = {};
      for (int start = (warp & ((1 << split) - 1)) * DEPTH; start < product.terms;
           start += IN_FLIGHT * stride) {
        Fragment fragments[IN_FLIGHT];
#pragma unroll
        for (int at = 0; at < IN_FLIGHT; at++) {
          // Past the end it loads the last terms again, which costs less than a branch.
          const int term = min(start + at * stride, product.terms - DEPTH) + 4 * member;
          fragments[at] = load_fragment<A_ALONG_ROWS, B_ALONG_ROWS>(product, row, column, term);
        }
#pragma unroll
        for (int at = 0; at < IN_FLIGHT; at++) {
          if (start + at * stride < product.terms) accumulate(sums, fragments[at]);
        }
      }
      // `sums[j][2 * i + half]` is the row `2 * group + i` and the column `8 * member + 4 * half + j`.
#pragma unroll
      for (int at = 0; at < 4; at++) {
        const int quad = (2 * group + at / 2) * QUADS_IN_ROW + 2 * member + at % 2;
        partial_sums[warp][quad] = {{sums[0][at], sums[1][at], sums[2][at], sums[3][at]}};
      }
    }
    __syncthreads();

    for (int quad = threadIdx.x; quad < quads; quad += THREADS) {
      const typename Finisher::Fetched own = fetched;
      if (quad + THREADS < quads) fetched = finisher.fetch(place(quad + THREADS));
      Quad total = {};
#pragma unroll 4
      for (int part = 0; part < (1 << split); part++) {
        const Quad sum = partial_sums[(quad / QUADS_IN_TILE << split) + part][quad % QUADS_IN_TILE];
#pragma unroll
        for (int at = 0; at < 4; at++) total.at[at] += sum.at[at];
      }
      finisher.finish(place(quad), total, own);
    }
    __syncthreads();
  }
  return (first_block + rounds) % gridDim.x;
}

// Finishes a layer's sums. For the last layer, which has `targets`, that gives the loss's gradient.
struct Forward {
  struct Fetched {
    Quad target, low, high;
  };
  const Network& network;
  const Layer& layer;
  const float* targets;
  float loss;

  __device__ __forceinline__ Fetched fetch(int2 place) const {
    Fetched fetched = {};
    if (targets) {
      fetched.target = load_quad(targets + place.x * network.layers[0].input_stride + place.y);
    }
    if (targets && network.low) {
      fetched.low = load_quad(network.low + place.y);
      fetched.high = load_quad(network.high + place.y);
    }
    return fetched;
  }

  __device__ __forceinline__ void finish(int2 place, const Quad& sums, const Fetched& fetched) {
    Quad values, slopes;
#pragma unroll
    for (int at = 0; at < 4; at++) {
      const int column = place.y + at;
      // A zero slope keeps the padding, and the rows beyond the batch, out of every gradient.
      float2 result = {column == layer.outputs ? layer.bias_input : 0.0f, 0.0f};
      if (column < layer.outputs && place.x < network.batch_size) {
        result = activate(layer.activation, sums.at[at]);
        if (targets) {
          // The gradient passes straight through the clamp, and so does a NaN.
          float output = result.x;
          if (network.low && output < fetched.low.at[at]) output = fetched.low.at[at];
          if (network.low && output > fetched.high.at[at]) output = fetched.high.at[at];
          const float2 cell = cell_loss(network, output, fetched.target.at[at]);
          loss += cell.x;
          result.y *= cell.y / network.batch_size;
        }
      }
      values.at[at] = result.x;
      slopes.at[at] = result.y;
    }
    const int offset = place.x * layer.output_stride + place.y;
    store_quad((targets ? layer.delta : layer.slope) + offset, slopes);
    if (!targets) store_quad(layer.value + offset, values);
  }
};

// Takes the gradient at a layer's output through its activation.
struct Backward {
  typedef Quad Fetched;
  const Layer& layer;

  __device__ __forceinline__ Quad fetch(int2 place) const {
    return load_quad(layer.slope + place.x * layer.output_stride + place.y);
  }

  __device__ __forceinline__ void finish(int2 place, Quad gradient, const Quad& slope) const {
#pragma unroll
    for (int at = 0; at < 4; at++) gradient.at[at] *= slope.at[at];
    store_quad(layer.delta + place.x * layer.output_stride + place.y, gradient);
  }
};

// Gives the optimiser a layer's gradient, which is never stored.
struct Descend {
  struct Fetched {
    Quad weight, first, second;
  };
  const Layer& layer;
  const UpdateRule& update;

  __device__ __forceinline__ Fetched fetch(int2 place) const {
    const int offset = place.x * layer.input_stride + place.y;
    return {load_quad(layer.weight + offset), load_quad(layer.first + offset),
            load_quad(layer.second + offset)};
  }

  __device__ __forceinline__ void finish(int2 place, const Quad& gradient, Fetched state) const {
#pragma unroll
    for (int at = 0; at < 4; at++) {
      apply_update(update, gradient.at[at], state.weight.at[at], state.first.at[at],
                   state.second.at[at]);
    }
    const int offset = place.x * layer.input_stride + place.y;
    store_quad(layer.weight + offset, state.weight);
    store_quad(layer.first + offset, state.first);
    store_quad(layer.second + offset, state.second);
  }
};

// Waits for all the blocks, and makes what they wrote visible. `expected` counts their arrivals.
__device__ __forceinline__ void meet(unsigned* arrivals, unsigned& expected) {
  expected += gridDim.x;
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
    unsigned seen;
    do {
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(arrivals) : "memory");
    } while (seen < expected);
  }
  __syncthreads();
}

__device__ __forceinline__ int whole_tiles(int rows) {
  return (rows + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
}

// Must be launched cooperatively, so that all its blocks run at once.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    train_dense(const __grid_constant__ Network network) {
  const int batch = whole_tiles(network.batch_size);
  unsigned expected = 0;
  double loss = 0.0;

  for (int step = 0; step < network.steps; step++) {
    const float* inputs = network.inputs + step * network.step_stride;
    const auto input_of = [&](int at) { return at == 0 ? inputs : network.layers[at - 1].value; };
    const UpdateRule update = network.updates[step];

    for (int at = 0; at < network.depth; at++) {
      const Layer& layer = network.layers[at];
      const bool is_last = at + 1 == network.depth;
      Forward forward{network, layer, is_last ? network.targets + step * network.step_stride : nullptr};
      compute<true, true>({input_of(at), layer.weight, layer.input_stride, layer.input_stride, batch,
                           layer.output_stride, layer.input_stride},
                          forward, 0);
      loss += forward.loss;
      meet(network.arrivals, expected);
    }

    // A layer's weights may change once the gradient has gone back through them, which is a phase
    // later. The first layer passes no gradient back, so it is updated along with the second.
    for (int at = network.depth - 1; at >= 0; at--) {
      int next_block = 0;
      if (at > 0) {
        const Layer& layer = network.layers[at];
        Backward backward{network.layers[at - 1]};
        next_block = compute<true, false>({layer.delta, layer.weight, layer.output_stride,
                                           layer.input_stride, batch, layer.input_stride,
                                           whole_tiles(layer.outputs)},
                                          backward, 0);
      }
      for (int ready = at == 0 ? 0 : at + 1; ready <= at + 1 && ready < network.depth; ready++) {
        const Layer& layer = network.layers[ready];
        Descend descend{layer, update};
        next_block = compute<false, false>({layer.delta, input_of(ready), layer.output_stride,
                                            layer.input_stride, whole_tiles(layer.outputs),
                                            layer.input_stride, batch},
                                           descend, next_block);
      }
      meet(network.arrivals, expected);
    }
  }

  double* losses = reinterpret_cast<double*>(partial_sums);
  losses[threadIdx.x] = loss;
  for (int half = THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) losses[threadIdx.x] += losses[threadIdx.x + half];
  }
  if (threadIdx.x == 0) network.losses[blockIdx.x] += losses[0];
}
