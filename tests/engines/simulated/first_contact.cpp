// Takes the TensorRT backend through what it will meet on a GPU, and prints each outcome.
#include <fstream>
#include <vector>

#include "NvInferRuntime.h"
#include "backend.hpp"

using tpcnet::Enhancer;

void tpcnet::copy_on_device(Input from, Output to, void*) {
  for (const void* data : {static_cast<const void*>(from.data), static_cast<const void*>(to.data)}) {
    const auto block = simulated::blocks.find(data);
    simulated::require(
        block != simulated::blocks.end() && block->second.place.device == simulated::device,
        "a kernel touches memory that it cannot reach");
  }
  copy_on_host(from, to);
}

template <typename Call>
void report(const char* name, Call call) {
  std::cout << name << ": ";
  try {
    std::cout << call() << "\n";
  } catch (const tpcnet::Error& error) {
    std::cout << error.what() << "\n";
  }
}

Enhancer open(const std::string& plan) {
  std::ofstream("a.engine") << plan;
  return Enhancer("a.engine");
}

// The last byte of the result, for an image of 7s.
int enhanced(Enhancer& enhancer, int height, int width) {
  std::vector<std::uint8_t> image(3 * height * width, 7);
  enhancer.enhance({image.data(), height, width}, {image.data(), height, width});
  return image.back();
}

void use_an_engine() {
  Enhancer enhancer = open("bytes");
  report("wide", [&] { return enhanced(enhancer, 4, 8); });
  report("tall", [&] { return enhanced(enhancer, 8, 4); });
  report("wide again", [&] { return enhanced(enhancer, 4, 8); });
  report("compilations", [] { return simulated::compilations; });
  report("graph launches", [] { return simulated::graph_launches; });
  report("square", [&] { return enhanced(enhancer, 8, 8); });

  std::uint8_t on_host[3] = {};
  void* on_gpu[2];
  for (int device : {0, 1}) {
    cudaSetDevice(device);
    cudaMalloc(&on_gpu[device], 3);
  }
  const auto on_device = [&](void* from, void* to) {
    const auto result = static_cast<std::uint8_t*>(to);
    enhancer.enhance_on_device({static_cast<std::uint8_t*>(from), 1, 1}, {result, 1, 1}, nullptr);
    return int(result[0]);
  };
  report("while GPU 1 is current", [&] { return on_device(on_gpu[0], on_gpu[0]); });
  report("current GPU", [] { return simulated::device; });
  report("host output", [&] { return on_device(on_gpu[0], on_host); });
  report("input on GPU 1", [&] { return on_device(on_gpu[1], on_gpu[0]); });
  for (void* block : on_gpu) cudaFree(block);

  simulated::free_bytes = 0;
  report("full", [&] { return enhanced(enhancer, 4, 8); });
  simulated::free_bytes = 1 << 20;
  report("free again", [&] { return enhanced(enhancer, 4, 8); });
}

int main() {
  use_an_engine();
  report("left over", [] { return simulated::blocks.size() + simulated::alive.size(); });
  report("allocating", [] {
    Enhancer enhancer = open("allocating");
    return enhanced(enhancer, 2, 2);
  });
  report("floats", [] { return open("floats").backend(); });
  report("foreign", [] { return open("other").backend(); });
  simulated::driver = 12040;
  report("old driver", [] { return open("bytes").backend(); });
  simulated::driver = 0;
  report("no driver", [] { return open("bytes").backend(); });
}
