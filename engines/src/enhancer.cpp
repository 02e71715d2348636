#include <cstring>
#include <mutex>

#include "backend.hpp"

namespace tpcnet {
namespace {

template <typename Byte>
void check(View<Byte>& view, const std::string& name) {
  if (!view.data || view.height < 1 || view.width < 1) {
    throw Error("the " + name + " is empty; give its data, height and width");
  }
  const std::size_t row = packed(view.data, view.height, view.width).stride;
  view.stride = view.stride ? view.stride : row;
  if (view.stride < row) {
    throw Error("the " + name + "'s stride is shorter than its rows; give it in bytes");
  }
}

void check(Input& input, Output& output) {
  check(input, "input");
  check(output, "output");
  if (input.height != output.height || input.width != output.width) {
    throw Error("the output is " + size_text(output.height, output.width) +
                "; make it the input's size, " + size_text(input.height, input.width));
  }
}

std::unique_ptr<Backend> open(const std::filesystem::path& path,
                              [[maybe_unused]] const Options& options) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) {
    throw Error("the model " + path.string() + " does not exist; give the path of a model file");
  }
  if (path.extension() == ".so") {
#ifdef TPCNET_FUSED
    return open_library(path, options);
#else
    throw Error("a .so model needs x86-64 Linux; open a graph from: tpcnet export");
#endif
  }
  if (path.extension() == ".onnx") {
#ifdef TPCNET_OPENVINO
    return open_graph(path, options);
#else
    throw Error("this tpcnet was built without OpenVINO; build it again with -DOpenVINO_DIR");
#endif
  }
  if (path.extension() == ".engine" || path.extension() == ".plan") {
#ifdef TPCNET_TENSORRT
    return open_engine(path);
#else
    throw Error("this tpcnet was built without TensorRT; build it again with -DTensorRT_ROOT");
#endif
  }
  throw Error(path.string() + " is not named like a model; expected .so, .onnx, .engine or .plan");
}

}  // namespace

void copy_on_host(Input from, Output to) {
  for (int row = 0; row < from.height; ++row) {
    if (from.order == to.order) {
      std::memcpy(to.data + row * to.stride, from.data + row * from.stride, 3 * std::size_t(from.width));
    } else {
      for (int column = 0; column < from.width; ++column) copy_pixel(from, to, row, column);
    }
  }
}

struct Enhancer::State {
  std::unique_ptr<Backend> backend;
  std::mutex turn;
};

Enhancer::Enhancer(const std::filesystem::path& model, const Options& options)
    : state_(new State{open(model, options), {}}) {}
Enhancer::Enhancer(Enhancer&&) noexcept = default;
Enhancer& Enhancer::operator=(Enhancer&&) noexcept = default;
Enhancer::~Enhancer() = default;

void Enhancer::enhance(Input input, Output output) {
  check(input, output);
  const std::lock_guard lock(state().turn);
  state().backend->enhance(input, output);
}

void Enhancer::enhance_on_device(Input input, Output output, void* stream) {
  check(input, output);
  const std::lock_guard lock(state().turn);
  state().backend->enhance_on_device(input, output, stream);
}

std::string Enhancer::backend() const { return state().backend->name(); }

Enhancer::State& Enhancer::state() const {
  if (!state_) throw Error("this Enhancer was moved from; use the one that it was moved to");
  return *state_;
}

}  // namespace tpcnet
