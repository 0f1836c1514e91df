// The optimiser's rule for one weight. It is that of `LaneUpdate::apply`, which runs on the CPU.

enum Rule { ADAM, SGD, MUON };

struct UpdateRule {
  int rule;
  float decay, keep, momentum, rate, epsilon;
  // One minus Adam's two betas.
  float first_gain, second_gain;
};

__device__ __forceinline__ void apply_update(const UpdateRule& update, float gradient,
                                             float& weight, float& first, float& second) {
  const float g = fmaf(weight, update.decay, gradient);
  if (update.rule == ADAM) {
    first = fmaf(g - first, update.first_gain, first);
    second = fmaf(g * g - second, update.second_gain, second);
    weight = fmaf(first / (sqrtf(second) + update.epsilon), -update.rate, weight * update.keep);
  } else if (update.rule == SGD) {
    first = fmaf(first, update.momentum, g);
    weight = fmaf(first, -update.rate, weight);
  } else {
    // The second moment is left as Nesterov's direction, which libtorch then orthogonalises.
    first = fmaf(first - g, update.momentum, g);
    second = fmaf(first - g, update.momentum, g);
    weight *= update.keep;
  }
}

struct Parameter {
  float *weight, *first, *second;
  const float* gradient;
  long long count;
  UpdateRule update;
};

struct Parameters {
  Parameter each[32];
};

// Updates the parameter `blockIdx.y`.
extern "C" __global__ void update_parameters(const __grid_constant__ Parameters parameters) {
  const Parameter& own = parameters.each[blockIdx.y];
  const long long threads = gridDim.x * blockDim.x;
  for (long long at = blockIdx.x * blockDim.x + threadIdx.x; at < own.count; at += threads) {
    float weight = own.weight[at];
    float first = own.first[at];
    float second = own.second[at];
    apply_update(own.update, own.gradient[at], weight, first, second);
    own.weight[at] = weight;
    own.first[at] = first;
    own.second[at] = second;
  }
}
