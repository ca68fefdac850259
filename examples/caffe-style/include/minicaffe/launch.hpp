#ifndef MINICAFFE_LAUNCH_HPP_
#define MINICAFFE_LAUNCH_HPP_

namespace minicaffe {

// Threads per block, for every layer.
const int kThreadsPerBlock = 1024;

// How many blocks give each of `items` a thread.
int BlocksFor(int items);

}  // namespace minicaffe

#endif  // MINICAFFE_LAUNCH_HPP_
