#include "minicaffe/launch.hpp"

namespace minicaffe {

int BlocksFor(int items) { return (items + kThreadsPerBlock - 1) / kThreadsPerBlock; }

}  // namespace minicaffe
