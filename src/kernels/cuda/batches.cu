// Makes batches from rows that lie on the GPU. The noise is that of `Noise`, value for value, so a
// run on the GPU sees the batches of a run on the CPU.

typedef unsigned long long Key;

// One step of SplitMix64.
__device__ Key child(Key parent, Key index) {
  Key key = parent + (index + 1) * 0x9E3779B97F4A7C15ull;
  key = (key ^ (key >> 30)) * 0xBF58476D1CE4E5B9ull;
  key = (key ^ (key >> 27)) * 0x94D049BB133111EBull;
  return key ^ (key >> 31);
}

// MurmurHash3's 32-bit finaliser.
__device__ unsigned scramble(unsigned bits) {
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
  return bits ^ (bits >> 16);
}

__device__ float uniform(Key key, unsigned column) {
  const unsigned bits = scramble(scramble((unsigned)key + column) ^ (unsigned)(key >> 32));
  return __uint_as_float((bits >> 9) | 0x3F800000u) - (1.0f - 0x1p-24f);
}

// By Box and Muller.
__device__ float normal(Key key, unsigned column) {
  const float radius = sqrtf(-2.0f * logf(uniform(child(key, 0), column)));
  return radius * sinpif(2.0f * uniform(child(key, 1), column));
}

enum Corruption { NONE, GAUSSIAN, REPLACE };

// Each line of the schedule starts with these keys, and goes on with the rows of one batch.
enum Keys { SHIFT_KEY, BINARIZATION_KEY, CORRUPTION_KEY, CODE_KEY, KEY_COUNT };

struct Batches {
  // `[rows, features]`. The targets are null unless the rows have gaps.
  const float *all_inputs, *all_targets;
  // `[steps, KEY_COUNT + batch size]`.
  const Key* schedule;
  // `[steps, batch size, features]`, with the strides below. The targets may be null.
  float *inputs, *targets;
  // `[batch size, codes]` of standard normal values for the first step, or null.
  float* code_noise;
  // `[moves, features]`. A moved feature is `row[source] * gain + offset`.
  const int* sources;
  const float *gains, *offsets;
  // The two rows whose values replace a cell.
  const float *low, *high;
  long long step_stride, row_stride;
  double shifted_share;
  int features, codes, moves, binarizes, corruption;
  // The deviation of Gaussian noise, or the share of the cells that are replaced.
  float amount;
};

// A block makes the row `blockIdx.x` of the batch `blockIdx.y`.
extern "C" __global__ void make_batches(const __grid_constant__ Batches job) {
  const Key* line = job.schedule + blockIdx.y * (KEY_COUNT + (long long)gridDim.x);
  const Key row = line[KEY_COUNT + blockIdx.x];

  if (job.code_noise) {
    for (int code = threadIdx.x; code < job.codes; code += blockDim.x) {
      job.code_noise[(long long)blockIdx.x * job.codes + code] =
          normal(child(line[CODE_KEY], row), code);
    }
  }
  if (!job.all_inputs) return;

  long long move = job.moves;
  if (job.moves > 0) {
    const double unit = (child(line[SHIFT_KEY], row) >> 11) * 0x1p-53;
    move = (long long)(unit / job.shifted_share * job.moves);
  }
  const Key binarization_key = child(line[BINARIZATION_KEY], row);
  const Key corruption_key = child(line[CORRUPTION_KEY], row);
  const long long from = row * job.features;
  const long long to = blockIdx.y * job.step_stride + blockIdx.x * job.row_stride;

  for (int feature = threadIdx.x; feature < job.features; feature += blockDim.x) {
    float x = job.all_inputs[from + feature];
    if (move < job.moves) {
      const long long at = move * job.features + feature;
      x = job.all_inputs[from + job.sources[at]] * job.gains[at] + job.offsets[at];
    }
    if (job.binarizes) x = x > uniform(binarization_key, feature) ? 1.0f : 0.0f;
    if (job.targets) {
      job.targets[to + feature] = job.all_targets ? job.all_targets[from + feature] : x;
    }
    if (job.corruption == GAUSSIAN) {
      x = fmaf(normal(corruption_key, feature), job.amount, x);
    } else if (job.corruption == REPLACE) {
      const float draw = uniform(corruption_key, feature);
      if (draw <= job.amount) x = draw > job.amount / 2 ? job.high[feature] : job.low[feature];
    }
    job.inputs[to + feature] = x;
  }
}
