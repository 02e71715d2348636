#pragma once

#include <tpcnet/tpcnet.hpp>

#ifdef __CUDACC__
#define TPCNET_ANYWHERE __host__ __device__
#else
#define TPCNET_ANYWHERE
#endif

namespace tpcnet {

// Runs a model on bytes. Views come checked, with their stride set.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::string name() const = 0;
  virtual void enhance(Input input, Output output) = 0;
  virtual void enhance_on_device(Input, Output, void*) {
    throw Error(name() + " cannot read device memory; open an .engine, or call enhance()");
  }
};

std::unique_ptr<Backend> open_graph(const std::filesystem::path& path, const Options& options);
std::unique_ptr<Backend> open_library(const std::filesystem::path& path, const Options& options);
std::unique_ptr<Backend> open_engine(const std::filesystem::path& path);

inline const char* const kOverMemory =
    " is over the limit of the free memory; use tpcnet in Python, which tiles";

inline std::string size_text(long long height, long long width) {
  return std::to_string(height) + "x" + std::to_string(width);
}

template <typename Byte>
View<Byte> packed(Byte* data, int height, int width) {
  return {data, height, width, 3 * static_cast<std::size_t>(width), Order::rgb};
}

TPCNET_ANYWHERE inline void copy_pixel(Input from, Output to, int row, int column) {
  const std::uint8_t* source = from.data + row * from.stride + 3 * std::size_t(column);
  std::uint8_t* target = to.data + row * to.stride + 3 * std::size_t(column);
  const int first = from.order == to.order ? 0 : 2;
  target[0] = source[first];
  target[1] = source[1];
  target[2] = source[2 - first];
}

void copy_on_host(Input from, Output to);
void copy_on_device(Input from, Output to, void* stream);

}  // namespace tpcnet
