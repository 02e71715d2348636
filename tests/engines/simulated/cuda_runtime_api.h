// A stand-in for the CUDA runtime, on host memory. It tests our logic, and no GPU.
// It declares only what is modelled, so any other call fails to compile.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>

#define CUDART_VERSION 13000

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorInsufficientDriver,
};
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeHost, cudaMemoryTypeDevice };
enum { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum { cudaStreamNonBlocking, cudaEventDisableTiming, cudaStreamCaptureModeThreadLocal };

struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
};
struct CUgraph_st {
  std::function<void()> work;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUevent_st {};
struct CUstream_st {
  CUgraph_st* capture = nullptr;
};
using cudaStream_t = CUstream_st*;
using cudaGraph_t = CUgraph_st*;

namespace simulated {

struct Block {
  cudaPointerAttributes place;
  std::size_t size;
};
inline std::map<const void*, Block> blocks;
inline int driver = 13000, device = 0, graph_launches = 0;
inline std::size_t free_bytes = 1 << 20;

inline void require(bool condition, const char* fault) {
  if (condition) return;
  std::cerr << "fault: " << fault << "\n";
  std::abort();
}

inline cudaError_t allocate(void** address, std::size_t size, cudaMemoryType type) {
  if (size > free_bytes) return cudaErrorMemoryAllocation;
  free_bytes -= size;
  blocks[*address = std::calloc(size, 1)] = {{type, device}, size};
  return cudaSuccess;
}

template <typename Handle>
cudaError_t create(Handle** handle) {
  *handle = new Handle;
  return cudaSuccess;
}

template <typename Handle>
cudaError_t destroy(Handle* handle) {
  delete handle;
  return cudaSuccess;
}

}  // namespace simulated

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "an error"; }
inline cudaError_t cudaDriverGetVersion(int* version) {
  *version = simulated::driver;
  return cudaSuccess;
}
inline cudaError_t cudaGetDeviceCount(int* count) {
  *count = 2;
  return simulated::driver < CUDART_VERSION ? cudaErrorInsufficientDriver : cudaSuccess;
}
inline cudaError_t cudaGetDevice(int* device) {
  *device = simulated::device;
  return cudaSuccess;
}
inline cudaError_t cudaSetDevice(int device) {
  simulated::device = device;
  return cudaSuccess;
}

inline cudaError_t cudaMalloc(void** address, std::size_t size) {
  return simulated::allocate(address, size, cudaMemoryTypeDevice);
}
inline cudaError_t cudaMallocHost(void** address, std::size_t size) {
  return simulated::allocate(address, size, cudaMemoryTypeHost);
}
inline cudaError_t cudaFree(void* address) {
  simulated::free_bytes += simulated::blocks.at(address).size;
  simulated::blocks.erase(address);
  std::free(address);
  return cudaSuccess;
}
inline cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }
inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* address) {
  const auto block = simulated::blocks.find(address);
  *found = block == simulated::blocks.end() ? cudaPointerAttributes{} : block->second.place;
  return cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, int, cudaStream_t) {
  std::memcpy(to, from, size);
  return cudaSuccess;
}

// All work is done at once, so the order of streams is not modelled.
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return simulated::create(stream);
}
inline cudaError_t cudaEventCreateWithFlags(CUevent_st** event, unsigned) {
  return simulated::create(event);
}
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return simulated::destroy(stream); }
inline cudaError_t cudaEventDestroy(CUevent_st* event) { return simulated::destroy(event); }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t, CUevent_st*, unsigned) { return cudaSuccess; }
inline cudaError_t cudaEventRecord(CUevent_st*, cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaEventSynchronize(CUevent_st*) { return cudaSuccess; }

inline cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
  return simulated::create(&stream->capture);
}
inline cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->capture;
  stream->capture = nullptr;
  return cudaSuccess;
}
inline cudaError_t cudaGraphInstantiateWithFlags(CUgraphExec_st** launchable, cudaGraph_t graph,
                                                 unsigned long long) {
  *launchable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}
inline cudaError_t cudaGraphLaunch(CUgraphExec_st* graph, cudaStream_t) {
  ++simulated::graph_launches;
  graph->work();
  return cudaSuccess;
}
inline cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return simulated::destroy(graph); }
inline cudaError_t cudaGraphExecDestroy(CUgraphExec_st* graph) { return simulated::destroy(graph); }
