#ifndef MINICAFFE_LAYERS_HPP_
#define MINICAFFE_LAYERS_HPP_

// All pointers are to GPU memory.
namespace minicaffe {

const int kMoments = 72;
const int kRingSize = 36;

// top[i] = max(bottom[i], 0).
template <typename Dtype>
void ReLUForward(int count, const Dtype* bottom, Dtype* top);

// For each channel, the sums of x^1 to x^kMoments over its samples.
template <typename Dtype>
void MomentsForward(int channels, int samples, const Dtype* bottom, Dtype* top);

// Averages each value of a ring of kRingSize with its neighbour, `passes` times.
void BlurForward(int rings, int passes, float* values);

}  // namespace minicaffe

#endif  // MINICAFFE_LAYERS_HPP_
