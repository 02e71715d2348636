#include "backend.hpp"

namespace tpcnet {
namespace {

__global__ void copy_pixels(Input from, Output to) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row < from.height && column < from.width) copy_pixel(from, to, row, column);
}

}  // namespace

void copy_on_device(Input from, Output to, void* stream) {
  const dim3 block(32, 8);
  const dim3 grid((from.width + block.x - 1) / block.x, (from.height + block.y - 1) / block.y);
  copy_pixels<<<grid, block, 0, static_cast<cudaStream_t>(stream)>>>(from, to);
}

}  // namespace tpcnet
