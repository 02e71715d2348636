// Turns dark 8-bit images into well-lit ones, on a CPU or through TensorRT.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>

namespace tpcnet {

// Every failure. Its message names the cause and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Order { rgb, bgr };

// Three interleaved bytes for each pixel. It does not own them.
template <typename Byte>
struct View {
  Byte* data = nullptr;
  int height = 0;
  int width = 0;
  std::size_t stride = 0;  // bytes from one row to the next; 0 means 3 * width
  Order order = Order::rgb;
};
using Input = View<const std::uint8_t>;
using Output = View<std::uint8_t>;

// For the CPU. An engine has its precision built in.
struct Options {
  int threads = 0;    // 0: one for each core, within a container's CPU quota
  bool bf16 = false;  // faster, at 50 dB or more against FP32; refused where the CPU lacks it
};

// Threads may share an instance; their calls take turns. `output` may be `input`'s own memory.
class Enhancer {
 public:
  // A .so from `tpcnet build --device cpu` is the fastest on a CPU; it is code, so open only one
  // that you trust. A graph from `tpcnet export` runs on the CPU too, and an .engine or .plan
  // from `tpcnet build` runs on the current GPU.
  explicit Enhancer(const std::filesystem::path& model, const Options& options = {});
  Enhancer(Enhancer&&) noexcept;
  Enhancer& operator=(Enhancer&&) noexcept;
  ~Enhancer();

  // Both in host memory. Returns when `output` is filled.
  void enhance(Input input, Output output);

  // Both on the Enhancer's GPU; engines only. Returns once the work is on `stream`, a cudaStream_t.
  void enhance_on_device(Input input, Output output, void* stream);

  // Such as "OpenVINO on the CPU".
  std::string backend() const;

 private:
  struct State;
  State& state() const;
  std::unique_ptr<State> state_;
};

}  // namespace tpcnet
